use std::collections::BTreeSet;

use super::*;

fn filter(text: &str) -> TopicFilter {
    TopicFilter::parse(text).unwrap()
}

fn found<T: Copy + Ord>(tree: &TopicTree<T>, topic: &str) -> Vec<T> {
    let mut items = Vec::new();
    tree.for_each_match(topic, |item| items.push(*item));
    items.sort_unstable();
    items
}

#[track_caller]
fn check(text: &str, hits: &[&str], misses: &[&str]) {
    let mut tree = TopicTree::default();
    tree.insert(&filter(text), ());
    for (topics, expected) in [(hits, true), (misses, false)] {
        for topic in topics {
            assert_eq!(filter(text).matches(topic), expected, "{text} on {topic}");
            assert_eq!(found(&tree, topic).len(), usize::from(expected), "{text} on {topic}, in a tree");
        }
    }
}

#[test]
fn wildcards_follow_mqtt() {
    check("a/b", &["a/b"], &["a", "a/b/", "/a/b", "A/b"]);
    check("a/#", &["a", "a/", "a/b/c"], &["ab", "b/a"]);
    check("a/+", &["a/b", "a/"], &["a", "a/b/c"]);
    check("+", &["a"], &["/a", "a/", "$a"]);
    check("+/+", &["/a", "/", "a/$b"], &["a", "$SYS/a"]);
    check("#", &["a", "/", "a/$b"], &["$SYS", "$SYS/a"]);
    check("$SYS/#", &["$SYS", "$SYS/a"], &["SYS"]);
    check("é/+/#", &["é/ü", "é//x"], &["é"]);
}

#[test]
fn bad_names_and_filters_are_explained() {
    assert_eq!(check_topic(""), Err(TopicError::Empty));
    assert_eq!(check_topic("a/+"), Err(TopicError::Wildcard("a/+".into())));
    assert_eq!(check_topic("a\0"), Err(TopicError::Nul("a\0".into())));
    assert_eq!(check_topic(&"a".repeat(65_536)), Err(TopicError::TooLong(65_536)));
    assert_eq!(check_topic(&"a".repeat(65_535)), Ok(()));
    for text in ["a#", "#/a", "a/#/", "##"] {
        assert_eq!(TopicFilter::parse(text), Err(TopicError::MisplacedHash(text.into())));
    }
    for text in ["a+", "a/+b/c", "++"] {
        assert_eq!(TopicFilter::parse(text), Err(TopicError::MisplacedPlus(text.into())));
    }
    assert!(filter("a/+").has_wildcards() && !filter("a/b").has_wildcards());
}

#[test]
fn the_deepest_topic_needs_no_stack() {
    let topic = "/".repeat(32_767);
    let pluses = filter(&format!("{}+", "+/".repeat(32_767)));
    let mut tree = TopicTree::default();
    tree.insert(&filter(&topic), 1);
    tree.insert(&pluses, 2);
    assert_eq!(found(&tree, &topic), [1, 2]);
    assert!(pluses.matches(&topic) && pluses.overlaps(&filter(&topic)));
}

fn naive(filter: &str, topic: &str) -> bool {
    fn levels(filter: &[&str], topic: &[&str]) -> bool {
        match (filter, topic) {
            (["#"], _) | ([], []) => true,
            ([level, filter @ ..], [name, topic @ ..]) => (*level == "+" || level == name) && levels(filter, topic),
            _ => false,
        }
    }
    let split = |text| str::split(text, '/').collect::<Vec<_>>();
    !(topic.starts_with('$') && filter.starts_with(['+', '#'])) && levels(&split(filter), &split(topic))
}

/// Every string of one to `depth` of these levels.
fn paths(levels: &[&str], depth: usize) -> Vec<String> {
    let mut all: Vec<String> = levels.iter().map(|level| level.to_string()).collect();
    if depth > 1 {
        let tails = paths(levels, depth - 1);
        all.extend(levels.iter().flat_map(|level| tails.iter().map(move |tail| format!("{level}/{tail}"))));
    }
    all
}

fn small_filters() -> Vec<TopicFilter> {
    paths(&["a", "", "$s", "+", "#"], 3).iter().filter_map(|text| TopicFilter::parse(text).ok()).collect()
}

fn small_topics() -> Vec<String> {
    paths(&["a", "b", "", "$s"], 4).into_iter().filter(|topic| check_topic(topic).is_ok()).collect()
}

#[test]
fn filters_overlap_and_cover_as_their_topics_do() {
    let filters = small_filters();
    let topics = small_topics();
    let hits = |filter: &TopicFilter| topics.iter().filter(|topic| naive(filter.as_str(), topic)).collect();
    let hits: Vec<BTreeSet<&String>> = filters.iter().map(hits).collect();
    for (a, ours) in filters.iter().zip(&hits) {
        assert!(topics.iter().all(|topic| a.matches(topic) == ours.contains(topic)), "{a}");
        for (b, theirs) in filters.iter().zip(&hits) {
            assert_eq!(a.overlaps(b), !ours.is_disjoint(theirs), "{a} and {b}");
            assert!(!a.covers(b) || ours.is_superset(theirs), "{a} does not cover {b}");
            assert!(a.covers(b) || !ours.is_superset(theirs) || b.as_str().ends_with('#'), "{a} covers {b}");
        }
    }
}

#[test]
fn a_changing_tree_agrees_with_a_naive_matcher_and_keeps_no_bare_node() {
    let filters = small_filters();
    let topics = small_topics();
    let mut random = fastrand::Rng::with_seed(7);
    let mut tree = TopicTree::default();
    let mut model = Vec::<(&TopicFilter, usize)>::new();
    for step in 0..2_000 {
        if random.usize(..60) >= model.len() {
            let filter = random.choice(&filters).unwrap();
            tree.insert(filter, step);
            model.push((filter, step));
        } else {
            let (filter, gone) = model.remove(random.usize(..model.len()));
            tree.remove(filter, |item| *item == gone);
        }
        let topic = random.choice(&topics).unwrap();
        let expected = model.iter().filter(|(filter, _)| naive(filter.as_str(), topic)).map(|(_, item)| *item);
        assert_eq!(found(&tree, topic), expected.collect::<Vec<_>>(), "{topic}");

        let mut prefixes = BTreeSet::from([Vec::new()]);
        for (filter, _) in &model {
            let levels: Vec<&str> = filter.levels().filter(|level| *level != "#").collect();
            prefixes.extend((1..=levels.len()).map(|depth| levels[..depth].to_vec()));
        }
        assert_eq!(tree.node_count(), prefixes.len());
    }
    model.iter().for_each(|(filter, _)| tree.remove(filter, |_| true));
    assert!(tree.is_empty());
}
