//! What an operator node asks for, read from its properties.

use brooklet_core::data::did_you_mean;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_expr::Script;
use brooklet_sql::{self as sql, Expr, OrderKey, Parsed, SelectItem, Statement};
use serde_json::{Map, Value as Json};

const TYPES: [&str; 11] =
    ["filter", "function", "aggfunc", "pick", "window", "join", "groupby", "orderby", "switch", "watermark", "script"];

pub enum Step {
    Filter(Expr),
    /// Adds a column.
    Function {
        item: SelectItem,
        aggregates: bool,
    },
    Pick {
        items: Vec<SelectItem>,
        aggregates: bool,
    },
    /// As SQL writes it.
    Window(String),
    Join(Join),
    Group(Vec<Expr>),
    Order(Vec<OrderKey>),
    /// The condition of each output.
    Switch(Vec<Expr>),
    Watermark,
    Script(Script),
}

#[derive(Clone)]
pub struct Join {
    pub from: String,
    /// The keyword, the name and the condition.
    pub others: Vec<(&'static str, String, Option<Expr>)>,
}

/// One item of a select list, and nothing more.
pub fn item(text: &str, limits: &Limits) -> Result<SelectItem, SettingError> {
    let statement = format!("SELECT {text}\nFROM input");
    let statements = sql::parse(&statement, limits).map_err(SettingError::without_span)?;
    match &statements[..] {
        [Parsed { statement: Statement::Select(select), .. }]
            if select.items.len() == 1 && select.from.name.span.end == statement.len() =>
        {
            Ok(select.items[0].clone())
        }
        _ => Err(SettingError::new(format!("{text:.200?} must be one expression"))),
    }
}

fn expression(text: &str, limits: &Limits) -> Result<Expr, SettingError> {
    match item(text, limits)? {
        SelectItem { expr, alias: None, invisible: false } if !matches!(expr.kind, sql::ExprKind::Wildcard(_)) => {
            Ok(expr)
        }
        _ => Err(SettingError::new(format!("{text:.200?} must be one expression, with no alias"))),
    }
}

fn list(props: &mut Props, name: &'static str) -> Result<Vec<String>, SettingError> {
    let texts: Vec<String> = props.require(name)?;
    if texts.is_empty() {
        Err(SettingError::about(name, format!("`{name}` is empty; list at least one")))
    } else {
        Ok(texts)
    }
}

/// Reads each object in a list.
fn each<T>(
    props: &mut Props,
    name: &'static str,
    read: impl Fn(&mut Props) -> Result<T, SettingError>,
) -> Result<Vec<T>, SettingError> {
    let given = props.require::<Json>(name)?;
    let objects: Option<Vec<&Map<_, _>>> = given.as_array().and_then(|it| it.iter().map(Json::as_object).collect());
    let objects = objects.filter(|objects| !objects.is_empty());
    let objects =
        objects.ok_or_else(|| SettingError::about(name, format!("`{name}` must be a list of one or more objects")))?;
    let read = |members| {
        let mut inner = Props::new(members);
        let value = read(&mut inner).map_err(|error| error.in_property(name))?;
        props.absorb(name, inner);
        Ok(value)
    };
    objects.into_iter().map(read).collect()
}

fn window(props: &mut Props) -> Result<String, SettingError> {
    let kinds = ["tumblingwindow", "hoppingwindow", "slidingwindow", "sessionwindow", "countwindow"];
    let missing = |name| SettingError::about(name, format!("`{name}` is missing; this window needs it"));
    let kind = props.take_choice("type", &kinds.map(|it| (it, it)))?.ok_or_else(|| missing("type"))?;
    let size = props.require::<u64>("size")?;
    let interval = props.take::<u64>("interval")?.filter(|it| *it > 0);
    let unit = props.take_choice("unit", &["dd", "hh", "mi", "ss", "ms"].map(|it| (it, it)))?;
    if kind == "countwindow" {
        return Ok(format!("{kind}({size}{})", interval.map(|it| format!(", {it}")).unwrap_or_default()));
    }
    let unit = unit.ok_or_else(|| missing("unit"))?;
    match (kind, interval) {
        ("hoppingwindow" | "sessionwindow", _) => {
            Ok(format!("{kind}({unit}, {size}, {})", interval.ok_or_else(|| missing("interval"))?))
        }
        (_, Some(other)) if other != size => {
            Err(SettingError::about("interval", format!("a {kind} takes no `interval` but its `size`")))
        }
        _ => Ok(format!("{kind}({unit}, {size})")),
    }
}

fn switch(props: &mut Props, limits: &Limits) -> Result<Vec<Expr>, SettingError> {
    let cases: Vec<_> = list(props, "cases")?.iter().map(|it| expression(it, limits)).collect::<Result<_, _>>()?;
    if !props.take_or("stopAtFirstMatch", false)? {
        return Ok(cases);
    }
    let first_to_match = |(position, case): (usize, &Expr)| {
        let earlier: String = cases[..position].iter().map(|it| format!("WHEN {it} THEN false ")).collect();
        expression(&format!("CASE {earlier}WHEN {case} THEN true ELSE false END"), limits)
    };
    cases.iter().enumerate().map(first_to_match).collect()
}

impl Step {
    pub fn read(node_type: &str, props: &mut Props, limits: &Limits) -> Result<Self, SettingError> {
        Ok(match node_type.to_lowercase().as_str() {
            "filter" => Self::Filter(expression(&props.require::<String>("expr")?, limits)?),
            kind @ ("function" | "aggfunc") => {
                Self::Function { item: item(&props.require::<String>("expr")?, limits)?, aggregates: kind == "aggfunc" }
            }
            "pick" => Self::Pick {
                items: list(props, "fields")?.iter().map(|it| item(it, limits)).collect::<Result<_, _>>()?,
                aggregates: props.take_or("isAgg", false)?,
            },
            "window" => Self::Window(window(props)?),
            "join" => {
                let kinds = ["inner", "left", "right", "full", "cross"].map(|it| (it, it));
                let other = |join: &mut Props| {
                    let on = join.take::<String>("on")?.map(|it| expression(&it, limits)).transpose()?;
                    Ok((join.take_choice("type", &kinds)?.unwrap_or("inner"), join.require("name")?, on))
                };
                Self::Join(Join { from: props.require("from")?, others: each(props, "joins", other)? })
            }
            "groupby" => Self::Group(
                list(props, "dimensions")?.iter().map(|it| expression(it, limits)).collect::<Result<_, _>>()?,
            ),
            "orderby" => Self::Order(each(props, "sorts", |sort| {
                let order = sort.take_choice("order", &[("asc", false), ("desc", true)])?;
                let descending = sort.take("desc")?.or(order).unwrap_or(false);
                Ok(OrderKey { expr: expression(&sort.require::<String>("field")?, limits)?, descending })
            })?),
            "switch" => Self::Switch(switch(props, limits)?),
            "watermark" => {
                // The edges say which streams these are, and a window always gets its watermarks.
                props.take::<Vec<String>>("emitters")?;
                props.take::<bool>("sendWatermark")?;
                Self::Watermark
            }
            "script" => Self::Script(super::script::read(props)?),
            other => {
                let all = TYPES.join(", ");
                let hint = did_you_mean(other, TYPES);
                return Err(SettingError::about(
                    "nodeType",
                    format!("there is no operator `{other}`; the operators are {all}{hint}"),
                ));
            }
        })
    }
}
