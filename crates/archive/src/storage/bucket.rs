//! A bucket on S3, Azure or Google's storage, through the `object_store` crate.

use std::fs::File;
use std::io::{Read, Seek};
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use model::cancel::{Cancel, POLL};
use model::error::{Error, Kind, Result, bail, error, quoted};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use process::privacy::Privacy;
use process::runtime::runtime;
use url::Url;

use super::{Contents, NewFile, Object, Storage, StorageOptions, key_in};
use crate::names::date_folder;

/// A larger file goes up in pieces of this size.
const UPLOAD_BYTES: u64 = 8 << 20;
/// So many days are listed each by itself, and so whatever follows them costs nothing.
const FEW_DAYS: i64 = 8;
/// Options with one of these words in their name are kept out of errors.
const SECRET_WORDS: [&str; 6] = ["key", "secret", "token", "sas", "password", "service_account"];

static DOWNLOADED: AtomicU64 = AtomicU64::new(0);

/// By this process, from all buckets.
pub fn downloaded_bytes() -> u64 {
    DOWNLOADED.load(Ordering::Relaxed)
}

#[derive(Clone)]
pub struct Bucket {
    url: Url,
    prefix: Path,
    client: Arc<dyn ObjectStore>,
    /// It has the patience that a slow uplink needs.
    uploader: Arc<dyn ObjectStore>,
    secrets: Arc<[String]>,
}

/// `variables` are the environment's, of which most are for other programs.
macro_rules! client {
    ($builder:ty, $url:expr, $variables:expr, $options:expr) => {{
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(3), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 8, retry_timeout: Duration::from_secs(60) };
        let mut builder = <$builder>::new().with_url($url.as_str()).with_retry(retry);
        for (name, value) in $variables.chain($options) {
            match name.to_ascii_lowercase().parse() {
                Ok(key) => builder = builder.with_config(key, value),
                Err(_) if $options.contains_key(name) => {
                    bail!(InvalidInput, "{} is no storage option for {}://", quoted(name), $url.scheme())
                }
                Err(_) => {}
            }
        }
        builder.build().map(|client| Arc::new(client) as Arc<dyn ObjectStore>)
    }};
}

impl Bucket {
    pub fn open(url: &Url, options: &StorageOptions) -> Result<Self> {
        let family = match url.scheme() {
            "s3" | "s3a" => "AWS_",
            "gs" => "GOOGLE_",
            _ => "AZURE_",
        };
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables = Vec::from_iter(variables.filter(|(name, _)| name.starts_with(family)));
        let given = || variables.iter().map(|(name, value)| (name, value)).chain(options);
        let has = |name: &str, word: &str| name.to_ascii_lowercase().contains(word);
        let secrets = given()
            .filter(|(name, value)| value.len() > 3 && SECRET_WORDS.iter().any(|word| has(name, word)));
        let secrets: Arc<[String]> = secrets.map(|(_, value)| value.clone()).collect();
        // Whoever writes http:// means it.
        let is_plain = given().any(|(name, value)| has(name, "endpoint") && value.starts_with("http://"));
        let client = |timeout: &str| {
            let defaults = [("timeout", timeout), ("allow_http", if is_plain { "true" } else { "false" })];
            let defaults = defaults.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
            let all = Vec::from_iter(defaults.chain(variables.iter().cloned()));
            let all = all.iter().map(|(name, value)| (name, value));
            let built = match family {
                "AWS_" => client!(AmazonS3Builder, url, all, options),
                "GOOGLE_" => client!(GoogleCloudStorageBuilder, url, all, options),
                _ => client!(MicrosoftAzureBuilder, url, all, options),
            };
            built.map_err(|cause| {
                error!(InvalidInput, "{url}: {}", without_secrets(&cause.to_string(), &secrets))
            })
        };
        let prefix =
            Path::from_url_path(url.path()).map_err(|cause| error!(InvalidInput, "{url}: {cause}"))?;
        Ok(Self { url: url.clone(), prefix, client: client("60s")?, uploader: client("10m")?, secrets })
    }

    fn path_of(&self, key: &str) -> Result<Path> {
        Path::parse(key_in(self.prefix.as_ref(), key))
            .map_err(|cause| error!(FileError, "{}: {cause}", self.url))
    }

    fn object(&self, ObjectMeta { location, size, e_tag, .. }: ObjectMeta) -> Object {
        let key =
            location.as_ref().strip_prefix(self.prefix.as_ref()).unwrap_or_default().trim_start_matches('/');
        Object { key: key.into(), size, version: e_tag }
    }

    /// Waits for a request about `key`, which is retried for a while.
    fn request<T: Send + 'static>(
        &self,
        key: &str,
        cancel: &Cancel,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = mpsc::sync_channel(1);
        let task = runtime()?.spawn(async move { sender.send(request.await).ok() });
        loop {
            match answer.recv_timeout(POLL) {
                Ok(outcome) => return outcome.map_err(|cause| self.failure(key, &cause)),
                Err(mpsc::RecvTimeoutError::Timeout) => cancel.check().inspect_err(|_| task.abort())?,
                Err(_) => bail!(InternalError, "a request to {} panicked", self.url),
            }
        }
    }

    fn failure(&self, key: &str, cause: &object_store::Error) -> Error {
        let is_missing = matches!(cause, object_store::Error::NotFound { .. });
        let causes = std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source());
        let innermost = causes.last().map(ToString::to_string).unwrap_or_default();
        // An answer's body may repeat the login and the signature.
        let tag = |name: &str| Some(innermost.split_once(&format!("<{name}>"))?.1.split_once("</")?.0);
        let status = innermost.split('<').next().unwrap_or_default().trim_end_matches([':', ' ', '\n']);
        let text = [Some(status), tag("Code")].into_iter().flatten().collect::<Vec<_>>().join(": ");
        let name = format!("{}/{key}", self.url);
        Error::new(
            if is_missing { Kind::MissingFile } else { Kind::FileError },
            format!("{}: {}", name.trim_end_matches('/'), without_secrets(&text, &self.secrets)),
        )
    }

    fn downloaded(bytes: Result<Bytes>) -> Result<Bytes> {
        bytes.inspect(|bytes| _ = DOWNLOADED.fetch_add(bytes.len() as u64, Ordering::Relaxed))
    }
}

fn without_secrets(text: &str, secrets: &[String]) -> String {
    // The query of a URL may be a signature.
    let words = text
        .split(' ')
        .map(|word| if word.contains("://") { word.split('?').next().unwrap_or(word) } else { word });
    secrets.iter().fold(words.collect::<Vec<_>>().join(" "), |text, secret| text.replace(secret, "***"))
}

impl Storage for Bucket {
    fn list(&self, folder: &str, cancel: &Cancel) -> Result<Contents> {
        let (client, path) = (self.client.clone(), self.path_of(folder)?);
        let found =
            self.request(folder, cancel, async move { client.list_with_delimiter(Some(&path)).await })?;
        Ok(Contents {
            folders: found.common_prefixes.iter().filter_map(|path| Some(path.filename()?.into())).collect(),
            files: found.objects.into_iter().map(|file| self.object(file)).collect(),
        })
    }

    fn list_days(
        &self,
        stash_folder: &str,
        days: &RangeInclusive<i64>,
        cancel: &Cancel,
    ) -> Result<Vec<Object>> {
        let of_day = |day| self.path_of(&key_in(stash_folder, &date_folder(day)));
        let (client, folder) = (&self.client, self.path_of(stash_folder)?);
        let listings = if days.end().saturating_sub(*days.start()) < FEW_DAYS {
            days.clone().map(|day| Ok(client.list(Some(&of_day(day)?)))).collect::<Result<_>>()?
        } else if *days.start() > 0 {
            // From 1970 on, dates sort as text.
            vec![client.list_with_offset(Some(&folder), &of_day(*days.start())?)]
        } else {
            vec![client.list(Some(&folder))]
        };
        let found: Vec<_> = self.request(stash_folder, cancel, stream::select_all(listings).try_collect())?;
        Ok(found.into_iter().map(|file| self.object(file)).collect())
    }

    fn read(&self, key: &str, range: Range<u64>, cancel: &Cancel) -> Result<Bytes> {
        let (client, path) = (self.client.clone(), self.path_of(key)?);
        Self::downloaded(self.request(key, cancel, async move { client.get_range(&path, range).await }))
    }

    fn read_whole(&self, key: &str, cancel: &Cancel) -> Result<Bytes> {
        let (client, path) = (self.client.clone(), self.path_of(key)?);
        Self::downloaded(self.request(key, cancel, async move { client.get(&path).await?.bytes().await }))
    }

    fn create(&self, key: &str, _: Privacy) -> Result<Box<dyn NewFile>> {
        let file = tempfile::tempfile_in(process::scratch::temporary_folder())?;
        Ok(Box::new(Upload { bucket: self.clone(), key: key.into(), file }))
    }

    fn delete(&self, keys: &[String], cancel: &Cancel) -> Result<()> {
        let Some(first) = keys.first() else { return Ok(()) };
        let paths = keys.iter().map(|key| self.path_of(key)).collect::<Result<Vec<_>>>()?;
        let outcomes = self.client.delete_stream(stream::iter(paths).map(Ok).boxed());
        let failures = outcomes.filter(|outcome| {
            std::future::ready(!matches!(outcome, Err(object_store::Error::NotFound { .. })))
        });
        self.request(first, cancel, failures.try_collect::<Vec<_>>()).map(drop)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn privacy(&self, _: &[String]) -> Privacy {
        Privacy::USER_ONLY
    }
}

/// Written to a temporary file first, as a request that is tried again needs its bytes again.
struct Upload {
    bucket: Bucket,
    key: String,
    file: File,
}

impl NewFile for Upload {
    fn file(&self) -> Result<File> {
        Ok(self.file.try_clone()?)
    }

    fn commit(self: Box<Self>, cancel: &Cancel) -> Result<()> {
        let Self { bucket, key, mut file } = *self;
        let (client, path, size) = (bucket.uploader.clone(), bucket.path_of(&key)?, file.metadata()?.len());
        file.rewind()?;
        let mut next_piece = || {
            let mut piece = Vec::with_capacity(size.min(UPLOAD_BYTES) as usize);
            (&mut file).take(UPLOAD_BYTES).read_to_end(&mut piece).map(|_| piece.into())
        };
        if size <= UPLOAD_BYTES {
            let whole = next_piece()?;
            return bucket.request(&key, cancel, async move { client.put(&path, whole).await }).map(drop);
        }
        let mut upload = bucket.request(&key, cancel, async move { client.put_multipart(&path).await })?;
        let sent = (0..size.div_ceil(UPLOAD_BYTES))
            .try_for_each(|_| bucket.request(&key, cancel, upload.put_part(next_piece()?)));
        let is_whole = sent.is_ok();
        let end =
            async move { if is_whole { upload.complete().await.map(drop) } else { upload.abort().await } };
        sent.and(bucket.request(&key, cancel, end))
    }
}
