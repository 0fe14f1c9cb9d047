//! Strings. As in sprig, the string comes last, so that it can be piped in. Positions count characters.

use brooklet_core::data::{Row, RowError, Value};
use regex::Regex;

use super::printf::quoted;
use super::{Answer, Body, Call, Function, MANY, list_of, pure, text_of};
use crate::search_cost::Search;

pub const ALL: &[Function] = &[
    pure("toString", 1..=1, |call| Ok(text_of(&call.args[0]).as_ref().into())),
    pure("upper", 1..=1, |call| Ok(call.text(0)?.to_uppercase().into())),
    pure("lower", 1..=1, |call| Ok(call.text(0)?.to_lowercase().into())),
    pure("title", 1..=1, |call| Ok(title(&call.text(0)?).into())),
    pure("untitle", 1..=1, |call| {
        let text = call.text(0)?;
        let lowered = text
            .split_inclusive(char::is_whitespace)
            .flat_map(|word| word.chars().take(1).flat_map(char::to_lowercase).chain(word.chars().skip(1)));
        Ok(lowered.collect::<String>().into())
    }),
    pure("swapcase", 1..=1, |call| {
        let swap =
            |it: char| if it.is_uppercase() { it.to_lowercase().to_string() } else { it.to_uppercase().to_string() };
        Ok(call.text(0)?.chars().map(swap).collect::<String>().into())
    }),
    pure("initials", 1..=1, |call| {
        Ok(call.text(0)?.split_whitespace().filter_map(|word| word.chars().next()).collect::<String>().into())
    }),
    pure("snakecase", 1..=1, |call| Ok(words(&call.text(0)?).join("_").into())),
    pure("kebabcase", 1..=1, |call| Ok(words(&call.text(0)?).join("-").into())),
    pure("camelcase", 1..=1, |call| Ok(words(&call.text(0)?).iter().map(|it| title(it)).collect::<String>().into())),
    pure("trim", 1..=1, |call| Ok(call.text(0)?.trim().into())),
    pure("trimAll", 2..=2, trim_all),
    pure("trimall", 2..=2, trim_all),
    pure("trimPrefix", 2..=2, |call| with_part(call, |text, part| text.strip_prefix(part).unwrap_or(text).into())),
    pure("trimSuffix", 2..=2, |call| with_part(call, |text, part| text.strip_suffix(part).unwrap_or(text).into())),
    pure("nospace", 1..=1, |call| Ok(call.text(0)?.replace(char::is_whitespace, "").into())),
    pure("contains", 2..=2, |call| with_part(call, |text, part| text.contains(part).into())),
    pure("hasPrefix", 2..=2, |call| with_part(call, |text, part| text.starts_with(part).into())),
    pure("hasSuffix", 2..=2, |call| with_part(call, |text, part| text.ends_with(part).into())),
    pure("replace", 3..=3, replace),
    pure("repeat", 2..=2, repeat),
    pure("substr", 3..=3, substr),
    pure("trunc", 2..=2, trunc),
    pure("abbrev", 2..=2, abbrev),
    pure("indent", 2..=2, |call| indent(call, "")),
    pure("nindent", 2..=2, |call| indent(call, "\n")),
    pure("quote", 0..=MANY, |call| joined(call, call.args, " ", quoted)),
    pure("squote", 0..=MANY, |call| joined(call, call.args, " ", |text| format!("'{text}'"))),
    pure("cat", 0..=MANY, |call| joined(call, call.args, " ", str::to_owned)),
    pure("join", 2..=2, |call| joined(call, call.list(1).unwrap_or(&call.args[1..]), &call.text(0)?, str::to_owned)),
    pure("plural", 3..=3, |call| Ok(call.args[usize::from(call.integer(2)? != 1)].clone())),
    pure("splitList", 2..=2, |call| with_part(call, |text, part| list_of(pieces(text, part)))),
    pure("split", 2..=2, |call| with_part(call, |text, part| numbered(pieces(text, part)))),
    pure("splitn", 3..=3, |call| {
        Ok(numbered(call.text(2)?.splitn(call.integer(1)?.try_into().unwrap_or(usize::MAX), call.text(0)?.as_ref())))
    }),
    pure("dir", 1..=1, |call| {
        Ok(call
            .text(0)?
            .rsplit_once('/')
            .map_or(".", |(folder, _)| if folder.is_empty() { "/" } else { folder })
            .into())
    }),
    pure("ext", 1..=1, |call| {
        let path = call.text(0)?;
        Ok(path.rfind(['.', '/']).map(|at| &path[at..]).filter(|end| end.starts_with('.')).unwrap_or("").into())
    }),
    pure("base", 1..=1, |call| Ok(call.text(0)?.trim_end_matches('/').rsplit('/').next().into())),
    matching("regexMatch", 2, |call| Ok(pattern(call, Search::First)?.is_match(&call.text(1)?).into())),
    matching("regexFind", 2, |call| {
        Ok(pattern(call, Search::First)?.find(&call.text(1)?).map_or("", |it| it.as_str()).into())
    }),
    matching("regexFindAll", 3, |call| {
        Ok(list_of(pattern(call, Search::All)?.find_iter(&call.text(1)?).take(most(call)?).map(|found| found.as_str())))
    }),
    matching("regexSplit", 3, |call| Ok(list_of(pattern(call, Search::All)?.splitn(&call.text(1)?, most(call)?)))),
    matching("regexReplaceAll", 3, |call| regex_replace(call, &call.text(2)?)),
    matching("regexReplaceAllLiteral", 3, |call| regex_replace(call, &call.text(2)?.replace('$', "$$"))),
    pure("regexQuoteMeta", 1..=1, |call| Ok(regex::escape(&call.text(0)?).into())),
];

const fn matching(name: &'static str, arguments: usize, run: fn(&Call<'_>) -> Answer) -> Function {
    Function { name, arguments: arguments..=arguments, body: Body::Matching(run) }
}

/// The call's pattern, unless searching the second argument with it would take too long.
fn pattern<'a>(call: &Call<'a>, search: Search) -> Result<&'a Regex, RowError> {
    let pattern = call.pattern.ok_or_else(|| call.mismatch(0, "a pattern"))?;
    pattern.affordable(&call.text(1)?, search, call.limits).map_err(RowError::new)
}

/// The third argument, in which a negative number means all.
fn most(call: &Call<'_>) -> Result<usize, RowError> {
    Ok(call.integer(2)?.try_into().unwrap_or(usize::MAX))
}

fn regex_replace(call: &Call<'_>, replacement: &str) -> Answer {
    let pattern = pattern(call, Search::All)?;
    let text = call.text(1)?;
    let references = replacement.matches('$').count();
    let size = |found: regex::Match<'_>| found.len().saturating_mul(references).saturating_add(replacement.len());
    call.make_room(1, pattern.find_iter(&text).map(size).fold(0, usize::saturating_add))?;
    Ok(pattern.replace_all(&text, replacement).as_ref().into())
}

fn with_part(call: &Call<'_>, run: fn(&str, &str) -> Value) -> Answer {
    Ok(run(&call.text(1)?, &call.text(0)?))
}

fn title(text: &str) -> String {
    let mut out = String::new();
    let mut starts_word = true;
    for character in text.chars() {
        if starts_word {
            out.extend(character.to_uppercase())
        } else {
            out.push(character)
        }
        starts_word = !character.is_alphanumeric() && character != '_';
    }
    out
}

/// In lower case. `HTTPServer_id` has the words `http`, `server` and `id`.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for run in text.split([' ', '_', '-']).filter(|run| !run.is_empty()) {
        let characters: Vec<_> = run.chars().collect();
        let starts_word = |&at: &usize| {
            let next_is_lower = characters.get(at + 1).is_some_and(|next| next.is_lowercase());
            characters[at].is_uppercase() && (!characters[at - 1].is_uppercase() || next_is_lower)
        };
        let mut start = 0;
        for end in (1..characters.len()).filter(starts_word).chain([characters.len()]) {
            words.push(characters[start..end].iter().collect::<String>().to_lowercase());
            start = end;
        }
    }
    words
}

fn trim_all(call: &Call<'_>) -> Answer {
    let unwanted: foldhash::HashSet<char> = call.text(0)?.chars().collect();
    Ok(call.text(1)?.trim_matches(|character| unwanted.contains(&character)).into())
}

fn replace(call: &Call<'_>) -> Answer {
    let old = call.text(0)?;
    let new = call.text(1)?;
    let text = call.text(2)?;
    call.make_room(text.matches(old.as_ref()).count(), new.len())?;
    Ok(text.replace(old.as_ref(), &new).into())
}

fn repeat(call: &Call<'_>) -> Answer {
    let count = call.count(0)?;
    let text = call.text(1)?;
    call.make_room(count, text.len())?;
    Ok(text.repeat(count).into())
}

fn characters(text: &str, start: usize, end: usize) -> String {
    text.chars().take(end).skip(start).collect()
}

/// A negative start or end means that end of the string.
fn substr(call: &Call<'_>) -> Answer {
    let start = call.integer(0)?.try_into().unwrap_or(0);
    let end = call.integer(1)?.try_into().unwrap_or(usize::MAX);
    Ok(characters(&call.text(2)?, start, end).into())
}

/// A negative count keeps the end.
fn trunc(call: &Call<'_>) -> Answer {
    let count = call.integer(0)?;
    let text = call.text(1)?;
    let size = count.unsigned_abs().try_into().unwrap_or(usize::MAX);
    let start = if count < 0 { text.chars().count().saturating_sub(size) } else { 0 };
    Ok(characters(&text, start, start.saturating_add(size)).into())
}

fn abbrev(call: &Call<'_>) -> Answer {
    let width = call.count(0)?;
    let text = call.text(1)?;
    let fits = width < 4 || text.chars().count() <= width;
    Ok(if fits { text.as_ref().into() } else { (characters(&text, 0, width - 3) + "...").into() })
}

fn indent(call: &Call<'_>, start: &str) -> Answer {
    let width = call.count(0)?;
    let text = call.text(1)?;
    call.make_room(text.split('\n').count(), width)?;
    let margin = " ".repeat(width);
    Ok(format!("{start}{margin}{}", text.replace('\n', &format!("\n{margin}"))).into())
}

/// Nulls are left out.
fn joined(call: &Call<'_>, items: &[Value], separator: &str, dress: fn(&str) -> String) -> Answer {
    call.make_room(items.len(), separator.len())?;
    let texts: Vec<_> = items.iter().filter(|item| !item.is_null()).map(|item| dress(&text_of(item))).collect();
    Ok(texts.join(separator).into())
}

/// An empty separator gives the characters.
fn pieces<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(separator).filter(|piece| !separator.is_empty() || !piece.is_empty())
}

fn numbered<'a>(pieces: impl Iterator<Item = &'a str>) -> Value {
    Row::from_pairs(pieces.enumerate().map(|(at, piece)| (format!("_{at}"), piece.into()))).into()
}
