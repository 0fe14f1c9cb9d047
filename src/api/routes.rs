//! The table of routes. A route cannot be served without saying who may call it and what it is for.

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, on};

use super::Api;

/// Who may call a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Open,
    /// Whoever proves to the route itself that they can write to the data folder.
    Ticket,
    Read,
    Write,
}

pub struct Route {
    pub method: Method,
    pub path: String,
    pub access: Access,
    pub summary: String,
    /// A body that it takes, as JSON.
    pub example: Option<&'static str>,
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
        self.add(Access::Open, name, summary, handler)
    }

    /// For a route that changes nothing.
    pub fn read<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Read, name, summary, handler)
    }

    /// For a route that changes something, reaches outside, or gives secrets away.
    pub fn write<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Write, name, summary, handler)
    }

    /// For a route that asks for a ticket instead of a token.
    pub fn ticketed<T: 'static>(self, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        self.add(Access::Ticket, name, summary, handler)
    }

    /// Gives the last route an example of its body, for the OpenAPI document.
    pub fn taking(mut self, example: &'static str) -> Self {
        self.table.last_mut().into_iter().for_each(|route| route.example = Some(example));
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.table.extend(other.table);
        Self { router: self.router.merge(other.router), table: self.table }
    }

    pub fn into_parts(self) -> (Router<Api>, Vec<Route>) {
        (self.router, self.table)
    }

    fn add<T: 'static>(mut self, access: Access, name: &str, summary: &str, handler: impl Handler<T, Api>) -> Self {
        let (method, path) = name.split_once(' ').expect("a route's name is a method and a path");
        let method: Method = method.parse().expect("a route's name starts with a method");
        let filter = MethodFilter::try_from(method.clone()).expect("a route has a standard method");
        self.table.push(Route { method, path: path.to_owned(), access, summary: summary.to_owned(), example: None });
        Self { router: self.router.route(path, on(filter, handler)), table: self.table }
    }
}
