//! The common sink properties: from a rule's results to the messages or rows that a sink sends.
//!
//! The order is `sendSingle`, `dataTemplate`, `dataField`, `fields`, the format, batching, and
//! compression. Invariant: a sink's properties never change the batch, which other sinks share.

mod address;
mod batcher;
mod messages;
mod rows;
#[cfg(test)]
mod tests;
mod transform;

use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp};
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::{FromProp, Limits, Props, SettingError};
use jiff::tz::TimeZone;
use std::time::Duration;

use indexmap::IndexSet;

use self::address::Addressing;
pub use self::messages::{MessageEncoder, RESULT_COLUMN};
pub use self::rows::RowEncoder;
use self::transform::Selection;
pub use self::transform::let_through;
use super::compression::Compression;
use super::encoder::Layout;
use super::influx::PointFormat;
use super::template::Template;
use super::{Format, Schemas};

/// A sink that names this attribute gets the delimited header line as each encoded message's attributes.
pub const HEADER_ATTRIBUTE: &str = "$header";
/// A sink that stores rows and names this attribute gets each result as one message. Several rows are packed into
/// one, as an array in [`RESULT_COLUMN`].
pub const RESULT_ID_ATTRIBUTE: &str = "$resultId";
/// Starts the name of an attribute that reads columns which the rule need not have.
pub const OPTIONAL_ATTRIBUTE: char = '?';

/// Where a sink sends. The destination and the attributes may be templates.
#[derive(Clone, Debug)]
pub struct Target {
    pub destination: Option<String>,
    pub attributes: Vec<(String, String)>,
    pub kind: TargetKind,
    /// Whether the faults of rows are sent too.
    pub send_error: bool,
    /// What templates take for local time.
    pub zone: TimeZone,
}

/// What a destination is, and so what a row's values may not make of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    Topic,
    Path,
    /// Or its part from the path on.
    Url,
    Other,
}

/// One sink's checked properties, from which each run makes its encoder.
#[derive(Clone, Debug)]
pub struct SinkEncoding(Arc<Settings>);

#[derive(Debug)]
struct Settings {
    addressing: Addressing,
    send_error: bool,
    send_single: bool,
    omit_if_empty: bool,
    template: Option<Template>,
    data_field: Option<String>,
    selection: Option<Selection>,
    /// The first columns of a CSV file, unless `fields` names them.
    selected_columns: Vec<String>,
    /// `None` for a sink that takes rows.
    batching: Option<Batching>,
    limits: Limits,
}

/// The properties that only bytes have.
#[derive(Clone, Debug, Default)]
struct Batching {
    format: Format,
    layout: Layout,
    delimiter: Text,
    has_header: bool,
    /// In rows.
    batch_size: Option<usize>,
    linger: Option<Timestamp>,
    compression: Option<Compression>,
}

impl SinkEncoding {
    /// For a sink that takes bytes.
    pub fn new(props: &mut Props, target: Target, limits: &Limits, schemas: &Schemas) -> Result<Self, SettingError> {
        let batching = Batching::take(props, schemas, limits, &target.zone)?;
        Self::with_packing(props, target, Some(batching), limits)
    }

    /// For a sink that stores rows in another system. Each encoded message holds one row, with its types.
    pub fn for_stores(props: &mut Props, target: Target, limits: &Limits) -> Result<Self, SettingError> {
        disregard_encoding(props, "this sink stores rows without encoding them")?;
        let batching =
            Batching { format: Format::Rows, ..Batching::take(props, &Schemas::default(), limits, &target.zone)? };
        Self::with_packing(props, target, Some(batching), limits)
    }

    /// For a sink that takes rows.
    pub fn for_rows(props: &mut Props, target: Target, limits: &Limits) -> Result<Self, SettingError> {
        disregard_encoding(props, "this sink passes rows on without encoding them")?;
        for name in ["batchSize", "lingerInterval"] {
            props.disregard(name, "this sink passes each row on at once, without encoding it");
        }
        Self::with_packing(props, target, None, limits)
    }

    fn with_packing(
        props: &mut Props,
        target: Target,
        batching: Option<Batching>,
        limits: &Limits,
    ) -> Result<Self, SettingError> {
        props.refuse("encryption", "protect the connection with TLS instead")?;
        let send_single = props.take_or("sendSingle", false)?;
        let template = props.take::<String>("dataTemplate")?;
        let template = template
            .map(|source| {
                parse_template("`dataTemplate`", &source, limits, &target.zone)
                    .map_err(|error| error.under(Step::members("dataTemplate")))
            })
            .transpose()?;
        if let Some(name) = template.as_ref().filter(|_| !send_single).and_then(|it| it.reads().of_input.pop()) {
            props.warn_about(
                "dataTemplate",
                format!(
                    "`dataTemplate` reads `.{name}` but is given an array of rows; set `sendSingle`, or use `range .`"
                ),
            );
        }
        Ok(Self(Arc::new(Settings {
            addressing: Addressing::new(&target, limits)?,
            send_error: target.send_error,
            send_single,
            omit_if_empty: props.take_or("omitIfEmpty", false)?,
            template,
            data_field: props.take("dataField")?.or(props.take("tableDataField")?),
            selection: Selection::take(props)?,
            selected_columns: Vec::new(),
            batching,
            limits: *limits,
        })))
    }

    /// Gives a CSV file the columns that the rule selects, in their order. Call it before the shaping is shared.
    pub fn order_columns(&mut self, selected: &[Text]) {
        let Some(settings) = Arc::get_mut(&mut self.0) else { return };
        if settings.addressing.wants_header && settings.template.is_none() && settings.data_field.is_none() {
            let dropped = if let Some(Selection::Drop(names)) = &settings.selection { &names[..] } else { &[] };
            let names = selected.iter().map(Text::to_string);
            settings.selected_columns = names.filter(|name| !dropped.contains(name)).collect();
        }
    }

    /// The columns that the templates name.
    pub fn template_fields(&self) -> Vec<String> {
        let names = self.0.addressing.needs().chain(&self.0.template).map(Template::reads).flat_map(|reads| {
            reads.of_input.into_iter().chain(reads.of_elements.into_iter().filter(|_| !self.0.send_single))
        });
        names.collect::<IndexSet<_>>().into_iter().map(String::from).collect()
    }

    /// A topic filter that matches every topic that the destination can give.
    pub fn destination_pattern(&self) -> Option<String> {
        self.0.addressing.pattern()
    }

    /// Narrower: each action of the template is taken to stay within one level.
    pub fn usual_destination_pattern(&self) -> Option<String> {
        self.0.addressing.usual_pattern()
    }

    pub fn messages(&self) -> MessageEncoder {
        MessageEncoder::new(self.0.clone())
    }

    pub fn rows(&self) -> RowEncoder {
        RowEncoder::new(self.0.clone())
    }
}

impl Batching {
    fn take(props: &mut Props, schemas: &Schemas, limits: &Limits, zone: &TimeZone) -> Result<Self, SettingError> {
        let chosen_format = props.take::<String>("format")?;
        let format = Format::parse_for_sink(chosen_format.as_deref().unwrap_or_default())?;
        if chosen_format.is_none() {
            refuse_what_needs_a_format(props);
        }
        let layout = match schemas.take_message(format, "schemaId", props)? {
            Some(message) => Layout::Protobuf(message),
            None if format == Format::Influx => {
                Layout::Points(Arc::new(PointFormat::for_payloads(props, limits, zone)?))
            }
            None => Layout::Plain,
        };
        let delimiter: Text = props.take_or("delimiter", ",".to_owned())?.into();
        let has_header = props.take_or("hasHeader", false)?;
        if !format.is_delimited() && (has_header || delimiter != ",") {
            props.warn_about("delimiter", "`delimiter` and `hasHeader` have no effect unless `format` is delimited");
        }
        let linger = props.take::<Duration>("lingerInterval")?.filter(|linger| !linger.is_zero());
        Ok(Self {
            format,
            layout,
            delimiter,
            has_header: has_header && format.is_delimited(),
            batch_size: props.take("batchSize")?.filter(|&size| size > 0),
            linger: linger.map(|linger| linger.as_millis() as Timestamp),
            compression: Compression::take(props, "compression")?,
        })
    }
}

/// These properties show that JSON is not what was wanted. Beside a `format` they are only left over from another.
fn refuse_what_needs_a_format(props: &mut Props) {
    props.take_unhonoured("schemaId", "the format is JSON unless it is set; set `format` to protobuf");
    let why = "the format is JSON unless it is set; set `format` to delimited";
    if props.peek("hasHeader").and_then(bool::from_prop) == Some(true) {
        props.take_unhonoured("hasHeader", why);
    }
    if props.peek("delimiter").is_some_and(|delimiter| delimiter != ",") {
        props.take_unhonoured("delimiter", why);
    }
}

fn disregard_encoding(props: &mut Props, why: &str) -> Result<(), SettingError> {
    if props.take::<String>("format")?.map_or(Ok(Format::Json), |name| Format::parse_for_sink(&name))? != Format::Json {
        props.warn_about("format", format!("`format` has no effect: {why}"));
    }
    ["schemaId", "delimiter", "hasHeader", "compression"].into_iter().for_each(|name| props.disregard(name, why));
    Ok(())
}

pub fn parse_template(
    property: &str,
    source: &str,
    limits: &Limits,
    zone: &TimeZone,
) -> Result<Template, SettingError> {
    Template::parse(source, limits, zone)
        .map_err(|reason| SettingError::new(format!("{property} is not valid at {reason}")))
}
