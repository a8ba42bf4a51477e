//! Definitions, expressions and the state machine of a run.
//!
//! A [`Run`], an [`Input`] and a [`Context`] go in; [`Changes`] come out, for the caller to commit and then
//! act on. Nothing here is async, and nothing reads a clock, a database or a source of randomness.

mod calendar;
mod decide;
mod definition;
mod error;
mod event;
mod expression;
mod fields;
mod id;
mod intervals;
pub mod json;
mod launch;
pub mod limits;
mod link;
mod outages;
mod provenance;
mod report;
mod run;
mod schedule;
pub mod search;
mod settings;
mod source;
mod story;
mod tasks;
mod topic;

pub use calendar::{Calendars, read_calendar};
pub use decide::{
    Action, Assignment, Claim, Context, Input, LEASE, Language, Mock, Outcome, Publication, Rerun, Script,
    ScriptError, Target, Update, output_for,
};
pub use definition::{Checks, Library, Node, Plan, PlanHash, TaskDef, TaskDefs, lean};
pub use error::{Error, Location, Step, Unreadable, Violation};
pub use event::{Event, Failure, FailureIndex, FailureInput, HandlerStep, Handlers, check_handler};
pub use expression::Secrets;
pub use fields::{Fields, Violations, nearest};
pub use id::{RunId, RunKey, Seq, TaskId, short_hash};
pub use json::Json;
pub use launch::{Launch, OnRepeat, Start};
pub use link::{Link, Signer, hide_links};
pub use outages::{OutageKind, Outages};
pub use report::{Level, ReportEntry, report};
pub use run::{
    Act, Archive, Blocker, Changes, Digest, EndedBy, Forecast, Gate, Keep, Lane, LogLine, Message, News,
    OpenWait, Order, Origin, Part, PartId, Permit, Purpose, Queue, QueueEntry, Run, RunStatus, Task,
    TaskOutput, TaskReader, TaskStatus, Timer, Wait, WaitKind, WaitView, Watcher,
};
pub use schedule::{
    Firing, FiringAction, FiringDecision, Schedule, ScheduleDocument, ScheduleHistory, SkipReason,
};
pub use settings::{Limits, Settings, Workspace};
pub use source::{Format, Remark, Source};
pub use story::Beat;
pub use tasks::wait::Move;
pub use tasks::{ACTIVE_DOMAIN_WINDOW, HttpReply, HttpRequest, is_wait_type, task_types, unsupported};
pub use topic::{Position, Stamp, Topic};
