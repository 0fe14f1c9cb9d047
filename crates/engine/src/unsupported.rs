//! What eKuiper has and Brooklet does not. Each is refused by its name, with what to use instead.

pub const PLUGINS: &str = "Go and portable plugins are not supported; run the code as a program of its own, \
                           and exchange rows with it over MQTT or HTTP";
pub const SERVICES: &str = "external services are not supported; join an HTTP dictionary, or send to the service \
                            with a rest sink";
pub const UPLOADS: &str = "uploads are not supported; copy the file into `uploads` in the data folder";

/// Why there is no such route, if it is one of eKuiper's.
pub fn route(path: &str) -> Option<&'static str> {
    let routes = [("/plugins", PLUGINS), ("/services", SERVICES), ("/config/uploads", UPLOADS)];
    let is_below = |top: &str| path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    routes.into_iter().find(|(top, _)| is_below(top)).map(|(_, why)| why)
}
