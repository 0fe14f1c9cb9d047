//! The table of routes. A route cannot be served without saying who may call it and what it is for.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use brooklet_connector::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::Api;
use super::parameters::Parameter;

/// Who may call a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Open,
    /// Whoever proves to the route itself that they can write to the data folder.
    Ticket,
    Read,
    Write,
}

/// The body of a reply, as the OpenAPI document describes it.
#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code, reason = "the OpenAPI document is made by a test"))]
pub struct Content {
    /// `None` for a reply without a body.
    pub media_type: Option<&'static str>,
    /// `None` for bytes that have no schema.
    pub schema: Option<fn(&mut SchemaGenerator) -> Schema>,
}

impl Content {
    pub const EMPTY: Self = Self { media_type: None, schema: None };
    pub const TEXT: Self = Self::text("text/plain");
    pub const EVENTS: Self = Self::text("text/event-stream");
    pub const FILE: Self = Self { media_type: Some("application/octet-stream"), schema: None };

    pub const fn text(media_type: &'static str) -> Self {
        Self::described_by::<String>(media_type)
    }

    pub fn json<T: JsonSchema>() -> Self {
        Self::described_by::<T>("application/json")
    }

    const fn described_by<T: JsonSchema>(media_type: &'static str) -> Self {
        // Outside tests the schema is never read, and naming it would link all the code that makes it.
        Self {
            media_type: Some(media_type),
            schema: if cfg!(test) { Some(SchemaGenerator::subschema_for::<T>) } else { None },
        }
    }

    /// JSON that is sent as a download.
    pub fn json_file<T: JsonSchema>() -> Self {
        Self { media_type: Self::FILE.media_type, ..Self::json::<T>() }
    }
}

/// One method on one path, with all that the OpenAPI document says of it.
#[cfg_attr(not(test), expect(dead_code, reason = "the OpenAPI document is made by a test"))]
pub struct Route {
    pub method: Method,
    pub path: String,
    pub access: Access,
    pub summary: String,
    /// Those of its URL's query.
    pub parameters: Vec<Parameter>,
    /// A body that it takes, as JSON.
    pub example: Option<&'static str>,
    /// Its replies, apart from the usual refusals. With none, it answers 200 without a body.
    pub replies: Vec<(StatusCode, Content)>,
}

/// Each route is named by its method and path, as in `GET /rules/{id}`.
#[derive(Default)]
pub struct Routes {
    router: Router<Api>,
    pub table: Vec<Route>,
}

impl Routes {
    /// For a route that reveals nothing, so needs no credentials.
    pub fn open<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Open, name, summary, share(handler))
    }

    /// For a route that changes nothing.
    pub fn read<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Read, name, summary, share(handler))
    }

    /// For a route that changes something, reaches outside, or gives secrets away.
    pub fn write<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Write, name, summary, share(handler))
    }

    /// For a route that asks for a ticket instead of a token.
    pub fn ticketed<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Ticket, name, summary, share(handler))
    }

    /// Gives the last route an example of its body, for the OpenAPI document.
    pub fn taking(mut self, example: &'static str) -> Self {
        self.table.last_mut().into_iter().for_each(|route| route.example = Some(example));
        self
    }

    /// Says that the last route takes `parameters` in its URL's query.
    pub fn asking(mut self, parameters: &[Parameter]) -> Self {
        if let Some(route) = self.table.last_mut() {
            route.parameters.extend_from_slice(parameters);
        }
        self
    }

    /// Says that the last route may answer 200 with `content`.
    pub fn ok(self, content: Content) -> Self {
        self.replying(StatusCode::OK, content)
    }

    /// Says that the last route may answer `status` with `content`.
    pub fn replying(mut self, status: StatusCode, content: Content) -> Self {
        if let Some(route) = self.table.last_mut() {
            route.replies.push((status, content));
        }
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.table.extend(other.table);
        Self { router: self.router.merge(other.router), table: self.table }
    }

    pub fn into_parts(self) -> (Router<Api>, Vec<Route>) {
        (self.router, self.table)
    }

    fn add(mut self, access: Access, name: &str, summary: &str, handler: SharedHandler) -> Self {
        let (method, path) = name.split_once(' ').expect("a route's name is a method and a path");
        let method: Method = method.parse().expect("a route's name starts with a method");
        let filter = MethodFilter::try_from(method.clone()).expect("a route has a standard method");
        self.table.push(Route {
            method,
            path: path.to_owned(),
            access,
            summary: summary.to_owned(),
            parameters: Vec::new(),
            example: None,
            replies: Vec::new(),
        });
        let handler = move |State(api): State<Api>, request: Request| handler(request, api);
        Self { router: self.router.route(path, on(filter, handler)), table: self.table }
    }
}

/// A handler whose type is hidden, so that axum's routing is compiled once and not for each route.
type SharedHandler = Arc<dyn Fn(Request, Api) -> BoxFuture<'static, Response> + Send + Sync>;

fn share<T: 'static>(handler: impl Handler<T, Api>) -> SharedHandler {
    Arc::new(move |request, api| Box::pin(handler.clone().call(request, api)))
}
