//! A file for each page, with the actions that it offers.

pub mod bulk_changes;
pub mod clock;
pub mod document_actions;
pub mod documents;
pub mod editor;
pub mod inbox;
pub mod resume;
mod resume_body;
pub mod run;
pub mod run_actions;
pub mod runs;
pub mod settings;
pub mod sign_in;
pub mod step;
pub mod wait_actions;
pub mod waiting;
pub mod workflows;
