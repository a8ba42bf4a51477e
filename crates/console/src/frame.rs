//! What is around every page.

use maud::{DOCTYPE, Html, html};

use crate::assets;
use crate::page::Page;
use crate::pages::clock;
use crate::reply::{NEWS, View};

/// Each section's address, its name, the paths that belong to it, and the strokes of its icon.
const SECTIONS: [(&str, &str, &[&str], &str); 8] = [
    ("/", "Waiting", &["/waits"], "M10 5.5V10l3 2M17.5 10a7.5 7.5 0 1 1-15 0 7.5 7.5 0 0 1 15 0"),
    ("/runs", "Runs", &["/runs"], "M7 5h10M7 10h10M7 15h10M3 5h.5M3 10h.5M3 15h.5"),
    (
        "/workflows",
        "Workflows",
        &["/workflow", "/editor"],
        "M7 2.5h6v4H7zM2.5 13.5h6v4h-6zM11.5 13.5h6v4h-6zM10 6.5V10M5.5 13.5V10h9v3.5",
    ),
    ("/inbox", "Inbox", &["/inbox"], "M2.5 11 5 4h10l2.5 7v5h-15zM2.5 11H7l1 2h4l1-2h4.5"),
    ("/schedules", "Schedules", &["/schedules"], "M3.5 9V6h13M13.5 3l3 3-3 3M16.5 11v3h-13M6.5 11l-3 3 3 3"),
    ("/calendars", "Calendars", &["/calendars"], "M3 4.5h14V17H3zM3 8.5h14M7 2.5v3M13 2.5v3"),
    ("/handlers", "Event handlers", &["/handlers"], "M11 2.5 4 11.5h5.5L9 17.5l7-9h-5.5z"),
    (
        "/settings",
        "Settings",
        &["/settings"],
        "M3 6h8M15 6h2M3 14h2M9 14h8M15 6a2 2 0 1 1-4 0 2 2 0 0 1 4 0M9 14a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
    ),
];

/// `prefix` is what the address of each asset begins with.
pub fn head(title: &str, prefix: &str) -> Html {
    html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width, initial-scale=1";
        meta name="robots" content="noindex";
        title { (title) " · Fermata" }
        link rel="icon" href={ (prefix) (assets::url("icon.svg")) };
        @for sheet in ["base.css", "pages.css", "drawings.css"] { link rel="stylesheet" href={ (prefix) (assets::url(sheet)) }; }
    }
}

pub fn logo() -> Html {
    html! {
        span.logo {
            svg viewBox="0 0 24 24" aria-hidden="true" { path d="M3 17a9 9 0 0 1 18 0" {} circle cx="12" cy="16" r="2.2" {} }
            "Fermata"
        }
    }
}

/// A page by itself, with no way into the console.
pub fn alone(title: &str, prefix: &str, content: Html) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head { (head(title, prefix)) }
            body.alone { main { (logo()) section.card.panel { h1 { (title) } (content) } } }
        }
    }
}

pub fn around(page: &Page, View { title, content }: View) -> Html {
    let is_current = |home: &str, paths: &[&str]| {
        page.path == home || paths.iter().any(|path| page.path.starts_with(path))
    };
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[page.cookie("fermata-theme")] {
            head {
                (head(&title, ""))
                script type="module" src=(assets::url("console.js")) {}
            }
            body data-role=[page.engine.key().map(|key| key.role.name())] data-now=(page.now.epoch_ms()) data-virtual[page.engine.is_clock_virtual()] {
                a.skip href="#main" { "Skip to the content" }
                header.side {
                    a.home href="/" { (logo()) }
                    nav aria-label="Sections" {
                        @for (home, name, paths, strokes) in SECTIONS {
                            a href=(home) aria-current=[is_current(home, paths).then_some("page")] {
                                svg viewBox="0 0 20 20" aria-hidden="true" { path d=(strokes) {} }
                                (name)
                            }
                        }
                    }
                }
                div.body {
                    @if page.engine.is_clock_virtual() { (clock::banner(page)) }
                    main #main {
                        @if let Some(news) = page.cookie(NEWS) { p.notice.good role="status" { (news) } }
                        (content)
                    }
                }
                (preferences(page))
                dialog #dialog {}
            }
        }
    }
}

/// The script adds the viewer's own zone, which only the browser knows.
fn preferences(page: &Page) -> Html {
    let (zone, theme) =
        (page.cookie("fermata-zone").unwrap_or_default(), page.cookie("fermata-theme").unwrap_or_default());
    html! {
        footer.preferences {
            @if let Some(key) = page.engine.key() {
                div.who { span { (key.name) " " small { (key.role.name()) } } (page.form("/sign-out", html! { button.small { "Sign out" } })) }
            }
            label { "Times in"
                select data-cookie="fermata-zone" data-chosen=(zone) {
                    option value="" { (page.workspace_zone.name()) " (workspace)" }
                    option value="UTC" selected[zone == "UTC"] { "UTC" }
                }
            }
            label { "Theme"
                select data-cookie="fermata-theme" {
                    @for (value, name) in [("", "As the system"), ("light", "Light"), ("dark", "Dark")] {
                        option value=(value) selected[theme == value] { (name) }
                    }
                }
            }
        }
    }
}
