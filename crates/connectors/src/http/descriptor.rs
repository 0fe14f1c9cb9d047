//! What is known of the httppull and rest types in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::PropertyType::{Any, Duration, Flag, Object, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&PULL, &REST];

pub const PULL: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source, Role::Connection], properties: tls::PROPERTIES },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
    ],
    dictionary_kinds: &[&["HTTP"], &["TIMEPLUS", "BROOKLET"]],
    sample_datasource: "/",
    depends_on_zone: true,
    ..Descriptor::new("httppull", &[Role::Source, Role::Lookup, Role::Connection], Medium::Network)
};

pub const REST: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Sink, Role::Connection], properties: tls::PROPERTIES },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    target_kind: TargetKind::Url,
    server_properties: &["url"],
    main_properties: &["url", "method"],
    ..Descriptor::new("rest", &[Role::Sink, Role::Connection], Medium::Network)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("url", Text, "Where requests go"),
    Property::new("headers", Any, "The headers of each request"),
    Property::new("timeout", Duration, "How long a whole request may take").with_default("5s"),
    Property::new("responseType", Text, "With body, the code in a JSON reply counts as its status")
        .with_default("code"),
    Property::new("oauth", Any, "How to get a token"),
];

const OF_SOURCE: &[Property] = &[
    Property::new("method", Text, "The method of each request").with_default("post"),
    Property::new("bodyType", Text, "The type of the request's body"),
    Property::new("body", Any, "Text, or an object to send as JSON"),
    Property::new("interval", Duration, "How often to ask").with_default("10s"),
    Property::new("incremental", Flag, "Skip a reply that equals the one before").with_default("false"),
    Property::new("states", Object, "Names for the templates, with their first values"),
    Property::new("compression", Text, "How a reply is compressed, where its `Content-Encoding` is wrong"),
];

const OF_SINK: &[Property] = &[
    Property::new("method", Text, "The method, which may be a template. Without it, requests are GETs"),
    Property::new("bodyType", Text, "The type of the body, which may be a template"),
    Property::new("formData", Any, "The other fields of a multipart form"),
    Property::new("fileFieldName", Text, "The part of a multipart form that holds the message").with_default("file"),
    Property::new("debugResp", Flag, "Log each reply").with_default("false"),
];
