//! The types of connector that eKuiper has and Brooklet does not, each with what to use instead.

const CONNECTORS: &[(&[&str], &str)] = &[
    (
        &["neuron", "nng"],
        "Neuron is not supported; add its MQTT application, and read or write that with the type mqtt",
    ),
    (&["tdengine", "tdengine3"], "TDengine is not supported; send to its REST interface with a rest sink"),
    (&["zmq"], "ZeroMQ is not supported; use the type mqtt with a bridge"),
    (&["image"], "the image sink is not supported; use a file sink with the format binary"),
    (&["video"], "the video source is not supported; publish the frames over MQTT, and read them as binary"),
    (&["random", "nexmark"], "the random and nexmark sources are not supported; use the type simulator"),
    (&["sse"], "the sse sink is not supported; use a websocket sink"),
];

/// Why there is no connector of this type, if it is one of eKuiper's.
pub fn connector(name: &str) -> Option<&'static str> {
    CONNECTORS.iter().find(|(names, _)| names.iter().any(|it| it.eq_ignore_ascii_case(name))).map(|(_, why)| *why)
}
