//! `mqttstash._native`. Only this folder knows PyO3. Options and reports cross as JSON, and rows as Arrow.

mod call;
mod connections;
mod error;
mod replay;
mod source;
mod store;
mod table;

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::error::{Error, bail};
use crate::{clock, fork, log, topic};
use call::Call;
use error::Result;

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    Ok(serde_json::from_str(json)?)
}

fn json(value: &impl serde::Serialize) -> Result<String, Error> {
    Ok(serde_json::to_string(value)?)
}

/// A core object as Python holds it. A forked child can neither use nor drop it: it is the parent's.
struct Held<T>(ManuallyDrop<Arc<T>>, usize);

impl<T> Held<T> {
    fn new(value: T) -> Self {
        Self(ManuallyDrop::new(Arc::new(value)), fork::generation())
    }

    fn get(&self) -> Result<Arc<T>, Error> {
        if self.1 != fork::generation() {
            bail!(
                Closed,
                "this object was made before a fork and belongs to the parent process; make a new one here"
            );
        }
        Ok(Arc::clone(&self.0))
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        if self.1 == fork::generation() {
            // SAFETY: this is the only place that drops it.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

#[pyfunction]
fn bind_duckdb(path: PathBuf) -> Result<()> {
    Ok(crate::duck::bind(&path)?)
}

#[pyfunction]
fn note_fork() {
    fork::note_fork();
}

/// Raises if the JSON `value` is not a valid `kind`.
#[pyfunction]
fn check(kind: &str, value: &str) -> Result<()> {
    Ok(match kind {
        "rule" => parse::<crate::rules::Rule>(value)?.check(),
        "filter" => parse::<crate::select::Filter>(value)?.check(),
        "selection" => parse::<crate::select::Selection>(value)?.check(),
        "topic" => topic::check_publishable(&parse::<String>(value)?),
        _ => connections::properties(&parse(value)?, None).check(),
    }?)
}

#[pyfunction]
fn duration(text: &str) -> Result<f64> {
    Ok(clock::duration(text)?.as_secs_f64())
}

#[pyfunction]
fn instant(text: &str, tz: Option<&str>) -> Result<i64> {
    Ok(clock::bound(text, &clock::zone(tz)?)?)
}

#[pyfunction]
fn topic_matches(filter: &str, topic: &str) -> Result<bool> {
    topic::check_filter(filter)?;
    Ok(topic::matches(filter.as_bytes(), topic.as_bytes()))
}

/// Log lines, and the tokens of asyncio calls to poll again.
#[pyfunction]
fn next_news() -> Call {
    Call::new(async {
        let news = log::next().await;
        Ok((Vec::from(news.lines), news.woken))
    })
}

#[pyfunction]
fn post_empty_news() {
    log::post(|_| {});
}

#[pyfunction]
fn shown_url(url: &str, tls: bool) -> Result<String> {
    Ok(crate::mqtt::Address::parse(url, tls)?.url())
}

#[pyfunction]
fn sleep(seconds: f64) -> Call {
    Call::new(async move {
        tokio::time::sleep(clock::seconds(seconds)).await;
        Ok(())
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        bind_duckdb,
        call::{Call, Counter},
        check,
        connections::{Broker, Client},
        duration, instant, next_news, note_fork, post_empty_news,
        replay::{Material, Replay},
        shown_url, sleep,
        source::{Source, Stream},
        store::{Archive, Store},
        table::Table,
        topic_matches,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
