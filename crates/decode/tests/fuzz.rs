//! Damaged payloads must not panic, and must give the same values however few fields are asked for.

use mqttstash_decode::sparkplug::Births;
use mqttstash_decode::{
    DecodeRule, DecoderSetting, Decoders, Decoding, Encoded, Fields, JsonTemplates, Value, Wanted,
    short_number, strict_json,
};

const JSON: [&[u8]; 4] = [
    br#"{"a":{"b":[1,-2.5e3,{"c":null}]},"a.b":"x\u00e9\ud83d\ude00","n":NaN,"a":12345678901234567890}"#,
    b"\xef\xbb\xbf{\"t\": -inf, \"u\": \"\xb0C\\q\", \"k[0]\": true, \"\": {\"\": 1}}\0\0",
    br#"[1, "2,5 m3/h", "2026-03-01T10:00:00Z", 1e400]"#,
    b"-61.5 dBm",
];
const CBOR: &[u8] = b"\xa3\x61a\x83\x01\xf9\x3e\x00\xc1\x1a\x51\x4b\x67\xb0\x01\xc4\x82\x21\x19\x6a\xb3\x61b\xbf\x61c\xc2\x42\x01\x00\xff";
const MSGPACK: &[u8] = b"\x82\xa1a\x92\xca\x3f\xc0\x00\x00\xd6\xff\x51\x4b\x67\xb0\xa1b\xc4\x01\xff";
/// An Int16 with an alias, an array of booleans, and one of Int32.
const SPARKPLUG: &[u8] = b"\x08\x01\x12\x0b\x0a\x01a\x10\x01\x20\x02\x50\x9c\xff\x03\x12\x0d\x0a\x01b\x20\x20\x82\x01\x05\x03\0\0\0\xa0\x12\x0c\x0a\x01c\x20\x18\x82\x01\x04\x01\0\0\0";

fn rounds() -> u64 {
    std::env::var("SEEDS").ok().and_then(|count| count.parse().ok()).unwrap_or(20_000)
}

fn damaged(original: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let (place, source) = (random.usize(..bytes.len()), random.usize(..original.len()));
        match random.u8(..4) {
            0 => bytes[place] = random.u8(..),
            1 => bytes[place] = original[source],
            2 => drop(bytes.splice(place..place, original[source..].iter().copied().take(random.usize(..9)))),
            _ => drop(bytes.drain(place.max(1)..(place.max(1) + random.usize(..4)).min(bytes.len()))),
        }
    }
    bytes
}

fn decoders_with(decode: Vec<DecodeRule>) -> Decoders {
    Decoders::new(&[&Decoding { decode, ..Decoding::default() }]).unwrap()
}

fn check(decoders: &Decoders, message: &Encoded) -> bool {
    let Ok(root) = decoders.decode(message, &Wanted::All) else { return false };
    Fields::of(&root).for_each(&mut String::new(), &mut |name, value| {
        let wanted = Wanted::fields([name]);
        let narrow = decoders.decode(message, &wanted).unwrap();
        assert_eq!(
            Fields::of(&narrow).get(name),
            Some(value),
            "{name:?} of {}",
            message.payload.escape_ascii()
        );
        assert!(value.number().is_none_or(f64::is_finite));
        value.instant(&jiff::tz::TimeZone::UTC, 0);
    });
    true
}

#[test]
fn damaged_payloads() {
    let named = ["cbor", "msgpack", "line-protocol", "key-value", "xml", "senml"]
        .map(|name| DecoderSetting::named(name).unwrap());
    let json = || DecoderSetting::Json.into();
    let others = [
        DecoderSetting::Delimited { separator: ";".into(), names: ["a", "b", "c"].map(String::from).into() },
        DecoderSetting::Nested { field: "a.b".into(), decoder: json(), encoding: None, outer: json() },
    ];
    let rules = Vec::from_iter(
        named.into_iter().chain(others).map(|decoder| DecodeRule { filter: decoder.name().into(), decoder }),
    );
    let originals = JSON.map(|json| ("json", json)).into_iter().chain([
        ("cbor", CBOR),
        ("msgpack", MSGPACK),
        ("json", br#"{'a': ('x\'y', None), "b": {'c': True}}"#),
        ("line-protocol", "# c\nm\\ é,t=a\\,b,v=1 v=1.5,s=\"x\\\"\n\",n=2i,b=t 1772359200000\nm v=2".as_bytes()),
        ("key-value", "a=1,5;b = \"x\"\"é\" c=12:30 d=-3 °C&e=".as_bytes()),
        ("xml", br#"<?xml version="1.0"?><r id="7"><a u="&amp;">1</a><b/><a><![CDATA[x]]>&#233;</a>t</r>"#),
        ("senml", br#"[{"bn":"d:","bt":1.3e9,"bu":"A","n":"a","v":1,"s":2},{"n":"a","u":"V","t":-5,"v":3},{"n":"b","vd":"aGk"}]"#),
        ("delimited", "1,5; \"é;\"\"\";true;".as_bytes()),
        ("nested", br#"{"a":{"b":"{\"c\":[1,2]}"},"d":1}"#),
        ("spBv1.0/g/NBIRTH/n", SPARKPLUG),
    ]);
    for (topic, original) in originals {
        let mut decoders = decoders_with(rules.clone());
        assert!(check(&decoders, &Encoded { topic, payload: original, ..Encoded::default() }), "{topic}");
        for seed in 0..rounds() {
            let payload = damaged(original, &mut fastrand::Rng::with_seed(seed));
            let (message, mut births) =
                (Encoded { topic, payload: &payload, ..Encoded::default() }, Births::default());
            births.add(&message);
            decoders.births = births.into();
            check(&decoders, &message);
        }
    }
}

#[test]
fn a_field_below_an_empty_key_has_a_name_of_its_own() {
    let message = Encoded { payload: br#"{"a": 1, ".a": 2, "": {"a": 3}}"#, ..Encoded::default() };
    assert!(check(&Decoders::default(), &message));
}

#[test]
fn valid_json_reads_as_serde_reads_it() {
    let (decoders, mut valid) = (Decoders::default(), 0);
    for seed in 0..rounds() {
        let payload = damaged(
            br#"{"a":{"b":[1,-2.5,{"c":null}]},"d":"x\u00e9\n","e":true}"#,
            &mut fastrand::Rng::with_seed(seed),
        );
        if let Ok(expected @ serde_json::Value::Object(_)) = serde_json::from_slice(&payload) {
            let found =
                decoders.decode(&Encoded { payload: &payload, ..Encoded::default() }, &Wanted::All).unwrap();
            let found: serde_json::Value = serde_json::from_str(&found.json()).unwrap();
            // serde reads -0 as a float, and may round a float's last digit otherwise.
            let is_exact = !payload
                .windows(2)
                .any(|pair| pair == b"-0" || pair[0].is_ascii_digit() && pair[1] | 32 == b'e');
            assert!(found == expected || !is_exact, "{}", payload.escape_ascii());
            valid += 1;
        }
    }
    assert!(valid > rounds() / 50);
}

#[test]
fn damaged_struct_formats() {
    let mut valid = 0;
    for seed in 0..rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let format = String::from_utf8_lossy(&damaged(b"<2h 3s x?e 4p Q", &mut random)).into_owned();
        let names = (0..random.usize(5..9)).map(|number| format!("f{number}")).collect();
        let decoder = DecoderSetting::Struct { format, fields: names };
        if decoder.check().is_err() {
            continue;
        }
        let decoders = decoders_with(vec![DecodeRule { filter: "#".into(), decoder }]);
        let bytes: Vec<_> = (0..64).map(|_| random.u8(..)).collect();
        let messages =
            (1..64).map(|length| Encoded { topic: "t", payload: &bytes[..length], ..Encoded::default() });
        valid += messages.filter(|message| check(&decoders, message)).count() as u64;
    }
    assert!(valid > rounds() / 50);
}

#[test]
fn quantities() {
    for (text, expected) in [
        ("0,125", Some(0.125)),
        ("1,234", None),
        ("5 m3/h", Some(5.0)),
        ("1.2.3", None),
        ("12:30", None),
        ("0x1F", None),
        ("-61 dBm", Some(-61.0)),
        ("21°C", Some(21.0)),
        ("40 %", Some(40.0)),
        ("00417", Some(417.0)),
        ("21B", None),
        ("3 phase fault", None),
        ("9007199254740992", Some(9007199254740992.0)),
        ("9007199254740993", None),
        ("90071992547409931 pcs", None),
    ] {
        assert_eq!(Value::Text(text.into()).number(), expected, "{text}");
    }
}

#[test]
fn templates_find_what_decoding_finds() {
    let originals: [&[u8]; 4] = [
        br#"{"a":-12.5,"b":{"c":"x y","d":[1,true,{"e":null}]},"b.c":7,"a long key with many letters":1e3}"#,
        br#"{ "a": 1, "b": null, "a": "again", "": {} }"#,
        br#"{"b":{"d":[0.25,"n/a"]},"z":false}"#,
        b"{}",
    ];
    let name_lists = [&["a", "b.c"][..], &["b.d[1]", "z", "missing"], &["b"], &["b.d[2].e", "payload.a", ""]];
    let (decoders, mut found) = (Decoders::default(), 0);
    for names in name_lists {
        let mut templates = JsonTemplates::new(names.iter().map(|name| name.to_string()).collect());
        let wanted = Wanted::fields(names.iter().copied());
        for seed in 0..rounds() {
            let random = &mut fastrand::Rng::with_seed(seed);
            let original = originals[random.usize(..originals.len())];
            let payload = if random.bool() { original.to_vec() } else { damaged(original, random) };
            // What follows a payload must not complete it.
            let bytes = [&payload, &original[payload.len().min(original.len())..], b"0\"}}"].concat();
            let Some(fields) = templates.find(&bytes, payload.len()) else { continue };
            let root =
                decoders.decode(&Encoded { payload: &payload, ..Encoded::default() }, &wanted).unwrap();
            for (place, name) in names.iter().enumerate() {
                let expected = Fields::of(&root).reading(name);
                match fields.text(place).map(strict_json) {
                    Some(None) => {}
                    value => assert_eq!(
                        value.flatten().as_ref(),
                        expected,
                        "{name:?} of {}",
                        payload.escape_ascii()
                    ),
                }
            }
            found += 1;
        }
    }
    assert!(found > rounds() / 2, "{found}");
}

#[test]
fn short_numbers_are_rounded_as_by_a_parser() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds() {
        let (sign, digits) = (if random.bool() { "-" } else { "" }, random.u32(1..14));
        let whole = random.u64(..10_u64.pow(digits));
        let decimals: String = (0..random.u32(1..15 - digits)).map(|_| random.digit(10)).collect();
        let text = format!("{sign}{whole}.{decimals}");
        let (number, is_integer) = short_number(text.as_bytes()).unwrap();
        assert_eq!((number.to_bits(), is_integer), (text.parse::<f64>().unwrap().to_bits(), false), "{text}");
    }
    assert_eq!(strict_json(b"-999999999999999"), Some(Value::Integer(-999_999_999_999_999)));
    assert_eq!(strict_json(b"9007199254740993"), Some(Value::Integer(9_007_199_254_740_993)));
}
