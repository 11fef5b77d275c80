//! Examples from the manual, so that what it says is what is tested.

/// The block of a page that follows `<!-- tested: NAME -->`.
#[track_caller]
pub fn documented(page: &'static str, name: &str) -> &'static str {
    let (_, rest) = page.split_once(&format!("<!-- tested: {name} -->\n```")).unwrap();
    rest.split_once('\n').unwrap().1.split_once("```").unwrap().0
}
