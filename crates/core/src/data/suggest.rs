//! The nearest known name to a mistyped one.

/// Longer text is not a slip of the keys, and comparing it would take quadratic time.
const MAX_NAME_LENGTH: usize = 128;

/// The candidate within a few slips of `name`, if there is one. Case is not counted as a slip.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > MAX_NAME_LENGTH {
        return None;
    }
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3).min(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= MAX_NAME_LENGTH)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(slips, _)| slips <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// "; did you mean `temp`?", or nothing: the end of an error message.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_else(String::new, |near| format!("; did you mean `{near}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_names_are_suggested() {
        let known = ["temp", "humidity", "deviceId"];
        assert_eq!(nearest("tmep", known), Some("temp"));
        assert_eq!(nearest("DEVICEID", known), Some("deviceId"));
        assert_eq!(nearest("pressure", known), None);
    }
}
