//! The status of a request that the server itself has failed, through its disk or a panic.
//!
//! That is a 500, so that a client tries again and does not mend a request that was right. eKuiper answers 400 for
//! these too, and its routes keep that.

use std::panic::AssertUnwindSafe;

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use brooklet_engine::EngineError;
use futures_util::FutureExt;

use super::reply::ApiError;

/// The paths that eKuiper has too, apart from those under `/metadata/`.
const EKUIPER_PATHS: &[&str] = &[
    "/",
    "/async/data/import",
    "/async/task/{id}",
    "/async/task/{id}/cancel",
    "/configs",
    "/connections",
    "/connections/{id}",
    "/data/export",
    "/data/import",
    "/data/import/status",
    "/ping",
    "/rules",
    "/rules/status/all",
    "/rules/tags/match",
    "/rules/{id}",
    "/rules/{id}/explain",
    "/rules/{id}/reset_state",
    "/rules/{id}/restart",
    "/rules/{id}/scantables",
    "/rules/{id}/schema",
    "/rules/{id}/start",
    "/rules/{id}/status",
    "/rules/{id}/stop",
    "/rules/{id}/tags",
    "/rules/{id}/topo",
    "/ruleset/export",
    "/ruleset/import",
    "/ruletest",
    "/ruletest/{id}",
    "/ruletest/{id}/start",
    "/schemas/{type}",
    "/schemas/{type}/{name}",
    "/schemas/{type}/{name}/upload",
    "/streamdetails",
    "/streams",
    "/streams/{name}",
    "/streams/{name}/schema",
    "/tabledetails",
    "/tables",
    "/tables/{name}",
    "/tables/{name}/schema",
    "/test/{id}",
    "/udf/javascript",
    "/udf/javascript/{id}",
    "/v2/data/export",
    "/v2/data/import",
    "/v2/rules/{id}/status",
];

/// Answers for a handler that panics, and gives a fault on one of eKuiper's routes eKuiper's status.
pub async fn answer(request: Request, next: Next) -> Response {
    let path = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let is_ekuipers = path.is_some_and(|path| path.starts_with("/metadata/") || EKUIPER_PATHS.contains(&path));
    let mut response = AssertUnwindSafe(next.run(request)).catch_unwind().await.unwrap_or_else(|_| {
        // The panic's own message has gone to standard error, and may quote what this caller must not see.
        ApiError::from(EngineError::Panic("the request's handler panicked".to_owned())).into_response()
    });
    if is_ekuipers && response.status() == StatusCode::INTERNAL_SERVER_ERROR {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    response
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::body::{Body, to_bytes};
    use axum::routing::get;
    use brooklet_core::data::RowError;
    use brooklet_store::StoreError;
    use tower::ServiceExt;

    use super::*;

    async fn panicking() -> &'static str {
        panic!("a bug")
    }

    #[tokio::test]
    async fn a_panic_is_answered_in_the_routes_own_way() {
        let router = Router::new().route("/topics", get(panicking)).route("/rules/{id}", get(panicking));
        let router = router.layer(axum::middleware::from_fn(answer));
        for (path, status) in [("/topics", 500), ("/rules/a", 400)] {
            let response = router.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
            assert_eq!(response.status(), status, "{path}");
            let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
            let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
            assert_eq!(body["error"], 1000);
            assert!(body["message"].as_str().unwrap().starts_with("an internal error"), "{body}");
        }
    }

    #[test]
    fn a_row_is_the_servers_fault_only_if_the_disk_failed_it() {
        let status = |error: RowError| ApiError::from(EngineError::from(error)).into_response().status();
        assert_eq!(status(StoreError::Damaged { path: "table".into(), detail: "torn".to_owned() }.into()), 500);
        assert_eq!(status(RowError::new("the key is missing")), 400);
    }

    #[test]
    fn each_of_ekuipers_paths_is_a_route() {
        let served = super::super::routes().table;
        for path in EKUIPER_PATHS {
            assert!(served.iter().any(|route| route.path == *path), "{path}");
        }
    }
}
