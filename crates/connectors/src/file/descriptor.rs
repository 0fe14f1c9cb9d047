//! What is known of the file type in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::PropertyType::{Count, Duration, Flag, Text, TextList};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&FILE];

pub const FILE: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    dictionary_kinds: &[&["FILE"]],
    metadata_keys: &["file"],
    target_kind: TargetKind::Path,
    intrusive_properties: &["actionAfterRead", "moveTo"],
    target_properties: &["path"],
    ..Descriptor::new("file", &[Role::Source, Role::Sink], Medium::Local)
};

const OF_SOURCE: &[Property] = &[
    Property::new("path", Text, "The folder that holds DATASOURCE").with_default("data"),
    Property::new("fileType", Text, "How the rows are set apart: json, lines or csv").with_default("json"),
    Property::new("interval", Duration, "How often to read again").with_default("0"),
    Property::new("sendInterval", Duration, "The pause after each line, record or element").with_default("0"),
    Property::new("actionAfterRead", Count, "1 deletes the file, and 2 moves it").with_default("0"),
    Property::new("moveTo", Text, "The folder to which files are moved"),
    Property::new("ignoreStartLines", Count, "Lines to pass over at the start").with_default("0"),
    Property::new("ignoreEndLines", Count, "Lines to pass over at the end").with_default("0"),
    Property::new("decompression", Text, "How the whole file is compressed"),
    Property::new("encoding", Text, "The encoding of the text"),
    Property::new("hasHeader", Flag, "The first CSV record names the columns").with_default("false"),
    Property::new("columns", TextList, "The names of the columns of CSV without a header"),
    Property::new("delimiter", Text, "What stands between the cells of CSV"),
    Property::new("decimal", Text, "Whether numbers have a point or a comma"),
    Property::new("dates", Text, "The order of a date's parts"),
];

const OF_SINK: &[Property] = &[
    Property::new("path", Text, "The file, which may be a template").with_default("cache"),
    Property::new("fileType", Text, "How the messages are set apart: lines, json or csv").with_default("lines"),
    Property::new("hasHeader", Flag, "Start each CSV file with the column names").with_default("false"),
    Property::new("rollingNamePattern", Text, "Where a file's name has its time: none, prefix or suffix")
        .with_default("none"),
    Property::new("rollingCount", Count, "The most messages in one file").with_default("1000000"),
    Property::new("rollingSize", Count, "The most bytes in one file"),
    Property::new("rollingInterval", Duration, "The age at which a file takes no more messages"),
    Property::new("compression", Text, "gzip or zstd"),
];
