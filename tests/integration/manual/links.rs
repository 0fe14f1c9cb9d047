//! Every relative link leads to a file and a heading, and the table of contents leads to every page.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::markdown::Page;

/// The anchors that GitHub gives the page's headings.
fn anchors(page: &Page) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in page.prose.iter().filter(|line| line.starts_with('#')) {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let slug: String = title.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect();
        let mut anchor = slug.clone();
        let mut repeats = 0;
        while anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{slug}-{repeats}");
        }
        anchors.push(anchor);
    }
    anchors
}

/// The file of each relative link, and its anchor, which may be empty.
fn links(page: &Page) -> Vec<(PathBuf, String)> {
    let prose = page.prose.join("\n");
    let prose = Regex::new("`[^`\n]*`").unwrap().replace_all(&prose, "code");
    let link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let target = |name: &str| if name.is_empty() { page.path.clone() } else { page.path.with_file_name(name) };
    link.captures_iter(&prose).map(|found| (target(&found[1]), found[2].to_owned())).collect()
}

#[test]
fn every_link_resolves() {
    let mut pages = Vec::from(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(Page::read));
    pages.extend(["docs", "examples"].into_iter().flat_map(Page::all_under));
    let mut broken = Vec::new();
    let mut count = 0;
    for page in &pages {
        for (file, anchor) in links(page) {
            count += 1;
            let resolves = file.exists() && (anchor.is_empty() || anchors(&Page::read(&file)).contains(&anchor));
            if !resolves {
                broken.push(format!("{}: {}#{anchor}", page.path.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    assert!(count > 500, "only {count} links were found");
}

#[test]
fn the_contents_list_every_page() {
    let contents = ["docs/README.md", "docs/connectors/README.md"].map(Page::read);
    let listed: HashSet<_> = contents.iter().flat_map(links).map(|(file, _)| file).collect();
    for page in Page::all_under("docs") {
        let is_listed = listed.contains(&page.path) || page.path == Path::new("docs/README.md");
        assert!(is_listed, "add {} to docs/README.md", page.path.display());
    }
}
