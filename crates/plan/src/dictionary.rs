//! The clauses of a dictionary, checked. Its source's parameters are left to the connector.

use std::time::Duration;

use brooklet_core::data::{Text, did_you_mean};
use brooklet_core::settings::{Props, Review, SettingError};
use brooklet_sql::{Create, DictionaryClauses};
use brooklet_table::dictionary::{Lifetime, OnOutage, Policy};
use serde_json::{Map, Value as Json};

use super::PlanError;

const LAYOUTS: [&str; 6] = ["DIRECT", "HASHED", "FLAT", "CACHE", "HYBRID_HASH_CACHE", "MUTABLE_CACHE"];
const HOT_KEYS: usize = 10_000;
const DISK_BYTES: u64 = 1 << 30;
/// A century, which keeps every sum of a time and a lifetime in range.
const MAX_SECONDS: u64 = 100 * 366 * 86_400;

#[derive(Clone, Debug, PartialEq)]
pub struct DictionarySpec {
    /// In upper case, as `layout_name` is.
    pub source_kind: Text,
    pub source: Map<String, Json>,
    pub layout_name: Text,
    pub layout: LayoutSpec,
    pub lifetime: Option<Lifetime>,
    pub policy: Policy,
    pub review: Review,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LayoutSpec {
    Direct,
    Loaded,
    Cache { keys: usize },
    Hybrid { hot_keys: usize, path: String, disk_bytes: u64 },
    Mutable { stream: Text, refreshes: bool },
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count.min(MAX_SECONDS))
}

fn positive<T: Default + PartialEq>(name: &str, number: T) -> Result<T, SettingError> {
    if number == T::default() {
        Err(SettingError::about(name, format!("`{name}` must be more than 0")))
    } else {
        Ok(number)
    }
}

impl DictionarySpec {
    pub(super) fn read(create: &Create, clauses: &DictionaryClauses) -> Result<Self, PlanError> {
        let DictionaryClauses { primary_key, source, layout, lifetime, settings } = clauses;
        for (position, column) in primary_key.iter().enumerate() {
            let declared = create.fields.iter().map(|field| field.name.as_str());
            if !declared.clone().any(|name| name == column.text) {
                let hint = did_you_mean(&column.text, declared);
                return Err(PlanError::at(&column.span, format!("`{}` is not a declared column{hint}", column.text)));
            }
            if primary_key[..position].iter().any(|earlier| earlier.text == column.text) {
                return Err(PlanError::at(&column.span, format!("`{}` is in the key twice", column.text)));
            }
        }
        if lifetime.is_some_and(|(least, most)| least > most) {
            return Err(PlanError::at(&create.name.span, "the MIN of LIFETIME must not be above its MAX"));
        }
        let mut spec = Self {
            source_kind: source.kind.text.to_uppercase(),
            source: source.parameters.clone(),
            layout_name: layout.kind.text.to_uppercase(),
            layout: LayoutSpec::Direct,
            lifetime: lifetime
                .filter(|&(_, most)| most > 0)
                .map(|(least, most)| Lifetime { shortest: seconds(least), longest: seconds(most) }),
            policy: Policy::default(),
            review: Review::default(),
        };
        let mut parameters = Props::new(&layout.parameters);
        let mut settings = Props::new(settings);
        spec.read_layout(&mut parameters).map_err(|error| PlanError::at(&layout.kind.span, error))?;
        spec.read_settings(&mut settings).map_err(|error| error.in_context("in SETTINGS"))?;
        spec.review.extend(parameters.review());
        spec.review.extend(settings.review());
        Ok(spec)
    }

    fn read_layout(&mut self, props: &mut Props) -> Result<(), SettingError> {
        let name = self.layout_name.clone();
        self.layout = match name.strip_prefix("COMPLEX_KEY_").unwrap_or(&name) {
            "DIRECT" if self.lifetime.is_some() => {
                return Err(SettingError::about(
                    "LIFETIME",
                    "DIRECT keeps no rows, so it takes no LIFETIME; use CACHE",
                ));
            }
            "DIRECT" => LayoutSpec::Direct,
            "HASHED" | "FLAT" | "SPARSE_HASHED" | "HASHED_ARRAY" => {
                for name in ["INITIAL_ARRAY_SIZE", "MAX_ARRAY_SIZE", "SHARDS", "MAX_LOAD_FACTOR"] {
                    props.disregard(name, "the rows are kept in one hash table, within limits.table_bytes");
                }
                LayoutSpec::Loaded
            }
            "CACHE" => {
                props.disregard("ALLOW_READ_EXPIRED_KEYS", "to serve them in an outage, set on_outage = 'stale'");
                LayoutSpec::Cache { keys: positive("SIZE_IN_CELLS", props.require("SIZE_IN_CELLS")?)? }
            }
            "HYBRID_HASH_CACHE" => {
                if let Some(ttl) = props.take("TTL")? {
                    if self.lifetime.is_some() {
                        return Err(SettingError::about("TTL", "TTL and LIFETIME say the same thing; keep one"));
                    }
                    self.lifetime = (ttl > 0).then(|| Lifetime::exactly(seconds(ttl)));
                }
                LayoutSpec::Hybrid {
                    hot_keys: positive("max_hot_key_count", props.take_or("max_hot_key_count", HOT_KEYS)?)?,
                    path: props.take("PATH")?.unwrap_or_default(),
                    disk_bytes: positive("max_disk_bytes", props.take_or("max_disk_bytes", DISK_BYTES)?)?,
                }
            }
            "MUTABLE_CACHE" => {
                props.take_choice("DB", &[("default", ())])?;
                let stream = props.require::<String>("STREAM")?.into();
                let refreshes = props.take::<Json>("UPDATE_FROM_SOURCE")?.unwrap_or_default();
                LayoutSpec::Mutable { stream, refreshes: refreshes == true || refreshes == 1 || refreshes == "true" }
            }
            unknown => {
                let all = LAYOUTS.join(", ");
                let hint = did_you_mean(unknown, LAYOUTS);
                return Err(SettingError::new(format!("there is no layout `{name}`: the layouts are {all}{hint}")));
            }
        };
        if matches!(self.layout, LayoutSpec::Cache { .. } | LayoutSpec::Hybrid { .. }) && self.lifetime.is_none() {
            props.warn_about("LAYOUT", "without a LIFETIME, a change in the source is seen only after SYSTEM RELOAD");
        }
        Ok(())
    }

    fn read_settings(&mut self, props: &mut Props) -> Result<(), SettingError> {
        self.policy = Policy::take(props)?;
        if self.policy.on_outage == OnOutage::Stale
            && matches!(self.layout, LayoutSpec::Direct | LayoutSpec::Mutable { .. })
        {
            let name = &self.layout_name;
            return Err(SettingError::about(
                "on_outage",
                format!("{name} keeps no expired rows for on_outage = 'stale'; use CACHE"),
            ));
        }
        Ok(())
    }
}
