//! A second decoder, driven by the declarations in SPEC.md. It prints what it reads as `Debug` does.

use crate::sample;
use migx_format::{Contents, CpuLevel, Digest, ElementType, SectionKind};

type Tokens<'text> = &'text [&'text str];

/// The words and punctuation of the specification's Rust block.
fn tokens(text: &str) -> Vec<&str> {
    let block = text.split("```rust").nth(1).unwrap().split("```").next().unwrap();
    let mut tokens = Vec::new();
    for line in block.lines() {
        let mut rest = line.split("//").next().unwrap().trim();
        while !rest.is_empty() {
            let word = rest.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let (token, tail) = rest.split_at(word.unwrap_or(rest.len()).max(1));
            tokens.push(token);
            rest = tail.trim_start();
        }
    }
    tokens
}

/// The items within the bracket that `tokens` starts with.
fn items(tokens: Tokens<'_>) -> Vec<Tokens<'_>> {
    let (mut items, mut depth, mut start) = (Vec::new(), 0, 1);
    for (position, &token) in tokens.iter().enumerate() {
        depth += i32::from("{([<".contains(token)) - i32::from("})]>".contains(token));
        if depth == 0 || depth == 1 && ",;".contains(token) {
            items.extend(Some(&tokens[start..position]).filter(|item| !item.is_empty()));
            start = position + 1;
        }
        if depth == 0 {
            break;
        }
    }
    items
}

/// The keyword of a declaration, and the tokens from its name on.
fn declaration<'text>(tokens: Tokens<'text>, name: &str) -> (&'text str, Tokens<'text>) {
    let declares = |pair: &[&str]| ["type", "struct", "enum"].contains(&pair[0]) && pair[1] == name;
    let position = tokens.windows(2).position(declares).expect(name);
    (tokens[position], &tokens[position + 1..])
}

struct Decoder<'text> {
    declarations: Tokens<'text>,
    bytes: &'text [u8],
}

impl<'text> Decoder<'text> {
    fn take(&mut self, count: u64) -> &'text [u8] {
        self.bytes.split_off(..count as usize).unwrap()
    }

    fn number(&mut self) -> u64 {
        match self.take(1)[0] {
            small @ ..251 => small.into(),
            tag => self.take(2 << (tag - 251)).iter().rfold(0, |sum, &byte| sum << 8 | byte as u64),
        }
    }

    fn value(&mut self, kind: Tokens) -> String {
        match kind[0] {
            "u32" | "u64" => self.number().to_string(),
            "i32" | "i64" => {
                let folded = self.number();
                ((folded >> 1) as i64 ^ -((folded & 1) as i64)).to_string()
            }
            "bool" => (self.take(1) == [1]).to_string(),
            "Digest" => Digest(self.take(32).try_into().unwrap()).to_string(),
            "String" => {
                let length = self.number();
                format!("{:?}", str::from_utf8(self.take(length)).unwrap())
            }
            "Option" if self.take(1) == [0] => "None".into(),
            "Option" => format!("Some{}", self.tuple(&kind[1..])),
            "Vec" => {
                let count = self.number();
                self.list(&kind[2..], count)
            }
            "[" => self.list(&kind[1..], items(kind)[1][0].parse().unwrap()),
            "(" => self.tuple(kind),
            name => match declaration(self.declarations, name) {
                ("type", rest) => self.value(&rest[2..]),
                ("struct", rest) => self.record(rest),
                (_, rest) => {
                    let variant = self.number() as usize;
                    self.record(items(&rest[1..])[variant])
                }
            },
        }
    }

    fn list(&mut self, kind: Tokens, count: u64) -> String {
        format!("[{}]", (0..count).map(|_| self.value(kind)).collect::<Vec<_>>().join(", "))
    }

    fn tuple(&mut self, kinds: Tokens) -> String {
        let values: Vec<_> = items(kinds).into_iter().map(|kind| self.value(kind)).collect();
        format!("({})", values.join(", "))
    }

    /// A struct or a variant.
    fn record(&mut self, tokens: Tokens) -> String {
        let (name, body) = (tokens[0], &tokens[1..]);
        match body.first() {
            None => name.into(),
            Some(&"(") => format!("{name}{}", self.tuple(body)),
            Some(_) => {
                let field = |field: Tokens| format!("{}: {}", field[0], self.value(&field[2..]));
                let fields: Vec<_> = items(body).into_iter().map(field).collect();
                format!("{name} {{ {} }}", fields.join(", "))
            }
        }
    }
}

#[test]
fn the_specification_decodes_a_bundle() {
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../SPEC.md")).unwrap();
    let declarations = &tokens(&text);
    let file = sample::bundle();
    let contents = Contents::read(&file).unwrap();
    let decode = |section, kind: Tokens| {
        let mut decoder = Decoder { declarations, bytes: contents.section(&file, section) };
        let value = decoder.value(kind);
        assert!(decoder.bytes.is_empty());
        value
    };
    let entries = decode(SectionKind::ENTRIES, &["Vec", "<", "Entry", ">"]);
    assert_eq!(entries, format!("{:?}", contents.entries));
    let provenance = decode(SectionKind::PROVENANCE, &["Provenance"]);
    assert_eq!(provenance, format!("{:?}", sample::provenance()));
    let file = sample::with_state(|_| {}).unwrap();
    let contents = Contents::read(&file).unwrap();
    let mut decoder = Decoder { declarations, bytes: contents.section(&file, SectionKind::STATES) };
    assert_eq!(decoder.value(&["Vec", "<", "StateLayout", ">"]), format!("{:?}", contents.states));
    let file = sample::with_roles(|_| {}).unwrap();
    let contents = Contents::read(&file).unwrap();
    let mut decoder = Decoder { declarations, bytes: contents.section(&file, SectionKind::ROLES) };
    assert_eq!(decoder.value(&["Vec", "<", "Roles", ">"]), format!("{:?}", contents.roles));

    let file = std::fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/bundles/version-2/metadata/model.migx"
    ))
    .unwrap();
    let contents = Contents::read(&file).unwrap();
    let mut decoder =
        Decoder { declarations, bytes: contents.section(&file, SectionKind::METADATA) };
    assert_eq!(decoder.value(&["Vec", "<", "Metadata", ">"]), format!("{:?}", contents.metadata));

    let variants =
        |name| format!("[{}]", items(&declaration(declarations, name).1[1..]).concat().join(", "));
    assert_eq!(variants("ElementType"), format!("{:?}", ElementType::ALL));
    assert_eq!(variants("CpuLevel"), format!("{:?}", CpuLevel::ALL));
    assert!(ElementType::ALL.is_sorted() && CpuLevel::ALL.is_sorted());
}
