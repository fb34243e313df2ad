//! How an archive is named: by a folder's path or a bucket's URL.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use model::error::{Result, bail, error};
use url::Url;

/// Under `object_store`'s names. They may hold secrets, so they are neither saved nor shown.
pub type StorageOptions = BTreeMap<String, String>;

const SCHEMES: [&str; 7] = ["s3", "s3a", "gs", "az", "azure", "abfs", "abfss"];

#[derive(Clone, PartialEq)]
pub enum Location {
    Folder(PathBuf),
    Bucket(Url),
}

impl Location {
    pub fn parse(given: &Path) -> Result<Self> {
        let is_url =
            |text: &&str| text.split_once("://").is_some_and(|(scheme, _)| SCHEMES.contains(&scheme));
        let Some(text) = given.to_str().filter(is_url) else {
            return Ok(Self::Folder(
                process::files::real_path(given).or_else(|_| std::path::absolute(given))?,
            ));
        };
        let url = Url::parse(text.trim_end_matches('/')).ok().filter(Url::has_host);
        let url = url.ok_or_else(|| {
            error!(InvalidInput, "an archive's URL must name a bucket, as in s3://bucket/plant")
        })?;
        // Azure names its container before an @.
        let has_login =
            url.password().is_some() || (!url.username().is_empty() && !url.scheme().starts_with("abfs"));
        if has_login || url.query().or(url.fragment()).is_some() {
            bail!(
                InvalidInput,
                "an archive's URL is saved and shown, so it takes no login, ? or #; \
                 use storage_options, or variables such as AWS_ACCESS_KEY_ID"
            );
        }
        Ok(Self::Bucket(url))
    }

    /// For an error's text.
    pub fn name_of(&self, key: &str) -> String {
        format!("{self}/{key}")
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Bucket(url) => url.fmt(f),
        }
    }
}
