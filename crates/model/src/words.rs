//! Enums whose values users write as words.

/// Defines an enum with `ALL`, `as_str` and `parse`. Its first value is the default.
#[macro_export]
macro_rules! words {
    ($name:ident, $what:literal: $first:ident = $first_word:literal, $($variant:ident = $word:literal),+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum $name {
            #[default]
            $first,
            $($variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[Self::$first, $(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word),+
                }
            }

            pub fn parse(text: &str) -> $crate::error::Result<Self> {
                match Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text)) {
                    Some(word) => Ok(*word),
                    None => {
                        let known = [$first_word, $($word),+].join(" or ");
                        $crate::error::bail!(InvalidInput, "{} is not a {}; use {known}", $crate::error::quoted(text), $what)
                    }
                }
            }
        }
    };
}
