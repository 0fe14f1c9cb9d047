//! What the SQL dialect assumes of a stream or table from its `TYPE` alone.
//!
//! A statement has its meaning before any connector is asked, and in a build that lacks the connector, so these defaults
//! belong to the language. Most are eKuiper's. A type that is not named here, as any new one, has the usual traits.

/// The type whose buckets hold the tables that several nodes share.
pub(super) const BUCKET_TYPE: &str = "nats";

/// The defaults that differ from one `TYPE` to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SourceTraits {
    pub table_kind: DefaultTableKind,
    /// Whether rows come as bytes that are decoded. Other rows keep their own types and their undeclared columns.
    pub is_decoded: bool,
    /// Whether rules write it, so that its `DATASOURCE` is the stream's name unless one is given.
    pub is_internal: bool,
    /// How many rows a scan table keeps with no `RETAIN_SIZE`.
    pub retain_size: usize,
    /// Whether a scan table's rows are saved with the rule, since they would not come again.
    pub saves_scanned_rows: bool,
    /// Whether its `DATASOURCE` can name the node's partition, so that the server sends only those rows.
    pub reads_by_partition: bool,
    pub topics: Topics,
}

/// Whether a `DATASOURCE` is made of topic filters, whose wildcards can have names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topics {
    None,
    OneFilter,
    /// With commas between them.
    Filters,
}

/// What a table is with no `KIND`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DefaultTableKind {
    Scan,
    LookupIfKeyed,
    Lookup,
}

impl SourceTraits {
    const USUAL: Self = Self {
        table_kind: DefaultTableKind::Scan,
        is_decoded: true,
        is_internal: false,
        retain_size: 1,
        saves_scanned_rows: false,
        reads_by_partition: false,
        topics: Topics::None,
    };

    /// `source_type` is in lower case.
    pub fn of(source_type: &str) -> Self {
        use DefaultTableKind::{Lookup, LookupIfKeyed};
        match source_type {
            "memory" => Self {
                table_kind: LookupIfKeyed,
                is_decoded: false,
                is_internal: true,
                saves_scanned_rows: true,
                topics: Topics::OneFilter,
                ..Self::USUAL
            },
            "queue" => Self { is_internal: true, ..Self::USUAL },
            "mqtt" => Self { saves_scanned_rows: true, topics: Topics::Filters, ..Self::USUAL },
            // All of its rows, within `limits.state_bytes`.
            "file" => Self { retain_size: usize::MAX, ..Self::USUAL },
            "sql" => Self { table_kind: Lookup, is_decoded: false, ..Self::USUAL },
            "redis" => Self { table_kind: Lookup, ..Self::USUAL },
            "simulator" | "httppull" => Self { is_decoded: false, ..Self::USUAL },
            BUCKET_TYPE => Self { table_kind: LookupIfKeyed, reads_by_partition: true, ..Self::USUAL },
            _ => Self::USUAL,
        }
    }
}
