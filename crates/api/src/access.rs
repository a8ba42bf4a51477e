//! Who may call what. No route exists without saying so.

use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::MethodRouter;
use fermata_engine::{Engine, Role};

use crate::ApiError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Anyone,
    AnyKey,
    Read,
    /// Taking a task, which has its secrets filled in.
    Work,
    /// Giving a task's result.
    Report,
    /// What applications do all day: starting runs, signals and events.
    Drive,
    /// What people do to runs. It is logged.
    Operate,
    /// Whoever can change a definition can have it send any secret anywhere. It is logged.
    Admin,
}

/// How a route's callers show who they are.
#[derive(Clone, Copy)]
pub enum Audience {
    /// By a header.
    Programs,
    /// By a cookie. They are refused with a page.
    Browsers(fn(ApiError, &Parts) -> Response),
    /// The address itself is the credential, and is followed from other sites.
    LinkHolders,
}

pub struct Endpoint {
    pub method: &'static str,
    pub path: String,
    pub access: Access,
    pub audience: Audience,
    pub handler: MethodRouter<Engine>,
}

impl Access {
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Anyone | Self::AnyKey => &Role::ALL,
            Self::Read => &[Role::Admin, Role::Operator, Role::Reader],
            Self::Work => &[Role::Admin, Role::Worker],
            Self::Report => &[Role::Admin, Role::Operator, Role::Worker],
            Self::Drive | Self::Operate => &[Role::Admin, Role::Operator],
            Self::Admin => &[Role::Admin],
        }
    }
}
