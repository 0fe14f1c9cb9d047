//! The spellings that a value takes on its way into a message.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

use crate::settings::UrlPart;

/// How often a spelling may be quoted again: by a server that repeats it in JSON, and then by the log.
const MAX_QUOTINGS: usize = 2;

pub(super) fn forms_of(value: &str) -> BTreeSet<String> {
    let in_form: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let mut forms = BTreeSet::new();
    forms.extend([
        value.to_owned(),
        in_json(value),
        in_json(value).replace('/', "\\/"),
        value.replace('\\', "\\\\").replace('\'', "\\'"),
        value.replace('\'', "''"),
        value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
        in_form.replace('+', "%20"),
        in_form,
        percent_decode_str(value).decode_utf8_lossy().into_owned(),
    ]);
    let parts = [UrlPart::Login, UrlPart::Path, UrlPart::Query, UrlPart::QueryValue];
    forms.extend(parts.map(|part| part.escape(value)));
    for _ in 0..MAX_QUOTINGS {
        let quoted = |form: &String| [in_json(form), in_debug(form), form.escape_debug().to_string()];
        let more: Vec<_> = forms.iter().flat_map(quoted).collect();
        forms.extend(more);
    }
    forms
}

fn in_json(text: &str) -> String {
    without_quotes(&Json::from(text).to_string())
}

fn in_debug(text: &str) -> String {
    without_quotes(&format!("{text:?}"))
}

fn without_quotes(quoted: &str) -> String {
    quoted[1..quoted.len() - 1].to_owned()
}
