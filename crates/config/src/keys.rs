//! The keys of the configuration file. `docs/command-line.md` describes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

// Each kind of value is an enum, so that its error says what is expected and not what was found.

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text")]
enum Text {
    Text(String),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a whole number")]
enum Integer {
    Integer(i64),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a number")]
enum Number {
    Integer(i64),
    Real(f64),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "true or false")]
enum Flag {
    Flag(bool),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text or a whole number")]
enum TextOrInteger {
    Text(String),
    Integer(i64),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text or a number")]
enum TextOrNumber {
    Text(String),
    Number(Number),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text or a list of texts")]
enum Texts {
    One(String),
    Several(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    store: Option<Text>,
    admit_group: Option<Flag>,
    stashes: Option<BTreeMap<String, StashKeys>>,
    rules: Option<Vec<RuleKeys>>,
    connections: Option<Vec<ConnectionKeys>>,
    broker: Option<BrokerKeys>,
    metrics: Option<Text>,
    forward: Option<Vec<ForwardKeys>>,
    triggers: Option<Vec<TriggerKeys>>,
    mqttbroker: Option<TaskKeys>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StashKeys {
    description: Option<Text>,
    max_age: Option<TextOrNumber>,
    max_messages: Option<Integer>,
    max_bytes: Option<TextOrInteger>,
    keep_latest: Option<Flag>,
    archive: Option<Text>,
    archive_every: Option<TextOrNumber>,
    decode: Option<Vec<Text>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleKeys {
    topic: Text,
    stash: Option<Text>,
    action: Option<Text>,
    priority: Option<Integer>,
    when: Option<Text>,
    client_id: Option<Text>,
    username: Option<Text>,
    source_ip: Option<Text>,
    label: Option<Text>,
    enabled: Option<Flag>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ConnectionKeys {
    url: Text,
    name: Option<Text>,
    client_id: Option<Text>,
    username: Option<Text>,
    password: Option<Text>,
    password_env: Option<Text>,
    tls: Option<TlsKeys>,
    protocol: Option<TextOrInteger>,
    qos: Option<Integer>,
    persistent: Option<Flag>,
    session_expiry: Option<TextOrNumber>,
    share: Option<Text>,
    keep_alive: Option<Integer>,
    timeout: Option<TextOrNumber>,
    will: Option<WillKeys>,
    wait: Option<Flag>,
    rules: Option<Vec<RuleKeys>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ForwardKeys {
    name: Text,
    stash: Option<Text>,
    topic: Option<Texts>,
    r#where: Option<Text>,
    connection: Option<Text>,
    remap: Option<BTreeMap<String, Text>>,
    max_payload: Option<TextOrInteger>,
    url: Text,
    client_id: Option<Text>,
    username: Option<Text>,
    password: Option<Text>,
    password_env: Option<Text>,
    tls: Option<TlsKeys>,
    protocol: Option<TextOrInteger>,
    qos: Option<Integer>,
    persistent: Option<Flag>,
    session_expiry: Option<TextOrNumber>,
    keep_alive: Option<Integer>,
    timeout: Option<TextOrNumber>,
    will: Option<WillKeys>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TriggerKeys {
    name: Option<Text>,
    stash: Option<Text>,
    topic: Texts,
    r#where: Option<Text>,
    hold: Option<TextOrNumber>,
    cooldown: Option<TextOrNumber>,
    publish: PublishKeys,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PublishKeys {
    topic: Text,
    payload: Option<Text>,
    qos: Option<Integer>,
    retain: Option<Flag>,
    connection: Option<Text>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TlsKeys {
    ca: Option<Text>,
    cert: Option<Text>,
    key: Option<Text>,
    key_password: Option<Text>,
    key_password_env: Option<Text>,
    alpn: Option<Text>,
    verify: Option<Flag>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WillKeys {
    topic: Text,
    payload: Option<Text>,
    qos: Option<Integer>,
    retain: Option<Flag>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BrokerKeys {
    host: Option<Text>,
    port: Option<Integer>,
    name: Option<Text>,
    users: Option<BTreeMap<String, UserKeys>>,
    allow_anonymous: Option<Flag>,
    max_qos: Option<Integer>,
    retain: Option<Flag>,
    max_packet_size: Option<TextOrInteger>,
    max_publish_rate: Option<Number>,
    rules: Option<Vec<RuleKeys>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct UserKeys {
    password: Option<Text>,
    password_env: Option<Text>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TaskKeys {
    max_action_per_task: Option<Integer>,
}
