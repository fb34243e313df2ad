//! The columns of a message, and the names that files have for them.

macro_rules! columns {
    ($($column:ident: $($name:literal)+,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Column { $($column),+ }

        /// Each column's names, our own first.
        pub const NAMES: &[(Column, &[&str])] = &[$((Column::$column, &[$($name),+])),+];
    };
}

columns! {
    Time: "time" "timestamp" "tst" "ts" "datetime" "received_at" "createAt",
    Date: "date",
    Topic: "topic",
    Payload: "payload",
    PayloadBase64: "payload_base64",
    PayloadEncoding: "payload_encoding",
    PayloadLength: "payloadlen",
    Qos: "qos",
    Retain: "retain" "retained",
    Dup: "dup",
    Delivery: "delivery",
    Direction: "direction",
    Connection: "connection" "connection_name",
    Verdict: "verdict",
    ClientId: "client_id",
    Username: "username",
    SourceIp: "source_ip",
    SourcePort: "source_port",
    ContentType: "content_type",
    ResponseTopic: "response_topic",
    Correlation: "correlation_data",
    CorrelationBase64: "correlation_data_base64",
    CorrelationEncoding: "correlation_data_encoding",
    Expiry: "message_expiry" "message_expiry_interval",
    IsUtf8: "payload_is_utf8" "payload_format_indicator",
    UserProperties: "user_properties",
    Properties: "properties",
}

/// Names compare without case, spaces or punctuation.
pub fn normal(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Column {
    pub fn named(name: &str) -> Option<Self> {
        let name = normal(name);
        NAMES
            .iter()
            .find(|(_, names)| names.iter().any(|known| normal(known) == name))
            .map(|(column, _)| *column)
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    pub fn names(self) -> &'static [&'static str] {
        NAMES[self as usize].1
    }

    pub fn is_payload(self) -> bool {
        matches!(self, Self::Payload | Self::PayloadBase64)
    }
}
