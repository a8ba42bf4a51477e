//! The web console. Pages are made on the server; a small script keeps them current and opens some as dialogs.
//!
//! All markup comes from `maud`, which escapes every value that is put into it.

mod assets;
mod chart;
mod diagram;
mod frame;
mod page;
mod pages;
mod parts;
mod reply;
mod timeline;

use axum::routing::{get, post};
use fermata_api::Access::{Admin, AnyKey, Anyone, Drive, Operate, Read};
use fermata_api::{Audience, Endpoint, LINK_PATH};

use self::pages::{
    bulk_changes, clock, document_actions, documents, editor, inbox, resume, run, run_actions, runs,
    settings, sign_in, step, wait_actions, waiting, workflows,
};
pub use self::parts::count;
use self::reply::{act, fragment, show};

pub fn endpoints() -> Vec<Endpoint> {
    let routes = [
        (Read, "/", show(waiting::show)),
        (Operate, "/waits/change", show(wait_actions::confirm)),
        (Operate, "/waits/change", act(wait_actions::perform)),
        (Operate, "/waits/unfinished", act(bulk_changes::resume_or_discard)),
        (Read, "/runs", show(runs::show)),
        (Read, "/runs/{id}", show(run::show)),
        (Read, "/runs/{id}/steps/{seq}", show(step::show)),
        (Operate, "/runs/{id}/{action}", show(run_actions::confirm)),
        (Operate, "/runs/{id}/{action}", act(run_actions::perform)),
        (Read, "/workflows", show(workflows::list)),
        (Read, "/workflow", show(workflows::show)),
        (Drive, "/workflow/start", show(workflows::ask_input)),
        (Drive, "/workflow/start", act(workflows::start)),
        (Admin, "/workflow/delete", show(workflows::confirm_delete)),
        (Admin, "/workflow/delete", act(workflows::delete)),
        (Drive, "/editor", show(editor::show)),
        (Admin, "/editor", act(editor::save)),
        (Drive, "/editor/check", fragment(editor::check)),
        (Drive, "/editor/simulate", fragment(editor::simulate)),
        (Read, "/inbox", show(inbox::show)),
        (Operate, "/inbox", act(inbox::answer)),
        (Read, "/schedules", show(documents::schedules)),
        (Operate, "/schedules/pause", act(document_actions::pause_schedule)),
        (Read, "/calendars", show(documents::calendars)),
        (Admin, "/calendars/holidays", show(document_actions::ask_holidays)),
        (Admin, "/calendars/holidays", act(document_actions::import_holidays)),
        (Read, "/handlers", show(documents::handlers)),
        (Admin, "/edit/{kind}", show(document_actions::edit)),
        (Admin, "/edit/{kind}", act(document_actions::save)),
        (Admin, "/delete/{kind}", show(document_actions::confirm_delete)),
        (Admin, "/delete/{kind}", act(document_actions::delete)),
        (Read, "/settings", show(settings::show)),
        (Admin, "/settings", act(settings::save)),
        (Operate, "/clock", act(clock::advance)),
        (Anyone, "/assets/{name}", ("GET", get(assets::serve))),
        (Anyone, "/sign-in", ("GET", get(sign_in::ask))),
        (Anyone, "/sign-in", ("POST", post(sign_in::sign_in))),
        (AnyKey, "/sign-out", ("POST", post(sign_in::sign_out))),
    ];
    let pages = routes
        .map(|(access, path, route)| (access, path.to_owned(), route, Audience::Browsers(sign_in::refuse)));
    let links = [
        ("assets/{name}", ("GET", get(assets::serve))),
        ("{token}", ("GET", get(resume::confirm))),
        ("{token}", ("POST", post(resume::answer))),
    ];
    let links =
        links.map(|(path, route)| (Anyone, format!("{LINK_PATH}{path}"), route, Audience::LinkHolders));
    let all = pages.into_iter().chain(links);
    all.map(|(access, path, (method, handler), audience)| Endpoint {
        method,
        path,
        access,
        audience,
        handler,
    })
    .collect()
}
