//! The address of a site, as a browser sees it.

use serde::Deserialize;
use url::Url;

/// Such as `https://keys.example.com`, with no path.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(pub(super) String);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let origin = url
            .map(|url| (url.origin().ascii_serialization(), url))
            .filter(|(it, url)| url.as_str() == format!("{it}/"));
        origin
            .map(|(origin, _)| Self(origin))
            .ok_or_else(|| "web-url is https:// or http://, a host, and perhaps a port".into())
    }
}
