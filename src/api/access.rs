//! Lets a request through only if its caller may call the route, as the table of routes says.
//!
//! Invariant: whatever is not in the table needs credentials too, so a stranger cannot even tell
//! which routes there are.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use brooklet_broker::access::{AuthError, Caller, Role, SharedCredentials};
use brooklet_broker::net::http::Peer;
use brooklet_broker::net::is_worth_logging;
use brooklet_core::clock::Clock;
use brooklet_core::secrets::Secrets;

use super::Api;
use super::reply::{ApiError, Reply};
use super::routes::{Access, Route};

pub struct Gate {
    credentials: SharedCredentials,
    by_path: HashMap<String, Vec<(Method, Access)>>,
    refusals: AtomicU64,
}

impl Gate {
    pub fn new(credentials: SharedCredentials, table: Vec<Route>) -> Arc<Self> {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        table.into_iter().for_each(|route| by_path.entry(route.path).or_default().push((route.method, route.access)));
        Arc::new(Self { credentials, by_path, refusals: AtomicU64::new(0) })
    }

    /// Where no route matches, all there is to read is a 404 or a 405.
    fn access(&self, request: &Request) -> Access {
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        let routes = request.extensions().get::<MatchedPath>().and_then(|path| self.by_path.get(path.as_str()));
        routes.into_iter().flatten().find(|(known, _)| known == method).map_or(Access::Read, |(_, access)| *access)
    }

    fn identify(&self, request: &Request) -> Result<Caller, AuthError> {
        let peer = request.extensions().get::<Peer>();
        let header = request.headers().get(AUTHORIZATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let is_certified = peer.is_some_and(|peer| peer.is_certified);
        let credentials = self.credentials.current();
        credentials.identify(&header.unwrap_or_default(), is_certified, Clock::Wall.now()).inspect_err(|reason| {
            let so_far = self.refusals.fetch_add(1, Ordering::Relaxed) + 1;
            if is_worth_logging(so_far) {
                let from = peer.map(|peer| tracing::field::display(peer.address));
                tracing::warn!(from, so_far, "a request was refused: {reason}");
            }
        })
    }
}

pub async fn admit(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Reply {
    let access = gate.access(&request);
    if matches!(access, Access::Read | Access::Write) {
        let caller = match gate.identify(&request) {
            Ok(caller) => caller,
            // In plain text, as from eKuiper.
            Err(reason) => return Ok(unauthorized(reason)),
        };
        if access == Access::Write || caller.role == Role::Push {
            require_admin(&caller, "call this route")?;
        }
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

/// Whatever comes in there feeds a rule, even over a websocket that was opened to listen.
pub async fn admit_push(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Reply {
    match gate.identify(&request) {
        Ok(caller) if caller.role == Role::ReadOnly => {
            Err(forbidden(&caller, "it takes a push or admin token to use this port"))
        }
        Ok(_) => Ok(next.run(request).await),
        Err(reason) => Ok(unauthorized(reason)),
    }
}

fn unauthorized(reason: AuthError) -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], format!("{reason}\n")).into_response()
}

/// For a route that reads, some uses of which do more.
pub fn require_admin(caller: &Caller, to: &str) -> Reply<()> {
    if caller.role == Role::Admin {
        Ok(())
    } else {
        Err(forbidden(caller, &format!("it takes an admin token to {to}")))
    }
}

fn forbidden(caller: &Caller, remedy: &str) -> ApiError {
    let name = caller.name.as_deref().unwrap_or_default();
    let role = if caller.role == Role::Push { "only for the push listener" } else { "read-only" };
    ApiError::bad(format!("the token `{name}` is {role}; {remedy}")).with_status(StatusCode::FORBIDDEN)
}

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    /// The caller of an open route is nobody in particular.
    async fn from_request_parts(request: &mut Parts, _: &Api) -> Reply<Self> {
        Ok(request.extensions.get().cloned().unwrap_or(Self { name: None, role: Role::ReadOnly }))
    }
}

/// Secrets are shown only to an admin who asks with `?secrets=true`.
impl FromRequestParts<Api> for Secrets {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Reply<Self> {
        let caller = Caller::from_request_parts(request, api).await?;
        let mut parameters = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        match parameters.find(|(name, _)| name == "secrets").as_ref().map(|(_, value)| &**value) {
            None | Some("false" | "0") => Ok(Self::Hidden),
            Some("true" | "1") => require_admin(&caller, "see secrets").map(|()| Self::Shown),
            Some(other) => Err(ApiError::bad(format!("`secrets` must be true or false, not {other:?}"))),
        }
    }
}
