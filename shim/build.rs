//! Generates a prost struct for each message of `kubernetes.proto`, with the names that JSON gives its fields.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use protox::prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

/// JSON has these as one value each, so `protobuf.rs` shows them itself.
const SCALARS: [&str; 5] = ["Time", "Quantity", "IntOrString", "FieldsV1", "RawExtension"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=src/objects/kubernetes.proto");
    let mut compiler = protox::Compiler::new(["src/objects"])?;
    let pool = compiler.open_file("kubernetes.proto")?.descriptor_pool();
    let (mut code, mut readers) = (String::new(), String::new());
    for message in pool.all_messages().filter(|it| !it.is_map_entry()) {
        let name = message.name();
        code += &structure(&message);
        if !SCALARS.contains(&name) {
            code += &schema(&message);
        }
        if message.get_field_by_name("metadata").is_some() {
            write!(readers, "({name:?}, read::<{name}>),")?;
        }
    }
    writeln!(code, "pub(super) const READERS: &[(&str, Reader)] = &[{readers}];")?;
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("kubernetes.rs"), code)?)
}

fn structure(message: &MessageDescriptor) -> String {
    let fields: String = message.fields().map(|field| declaration(&field)).collect();
    format!(
        "#[derive(PartialEq, prost::Message)]\npub(super) struct {} {{\n{fields}}}\n",
        message.name()
    )
}

fn declaration(field: &FieldDescriptor) -> String {
    let (wire, rust) = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let (wire, rust) = types(entry.map_entry_value_field().kind());
            (format!(r#"btree_map = "string, {wire}""#), format!("BTreeMap<String, {rust}>"))
        }
        kind => match (types(kind), field.is_list()) {
            ((wire, rust), true) => (format!("{wire}, repeated"), format!("Vec<{rust}>")),
            ((wire, rust), false) => (format!("{wire}, optional"), format!("Option<{rust}>")),
        },
    };
    format!("    #[prost({wire}, tag = {})] pub r#{}: {rust},\n", field.number(), field.name())
}

/// Names a type for prost, and for Rust.
fn types(kind: Kind) -> (&'static str, String) {
    match kind {
        Kind::Message(it) if SCALARS.contains(&it.name()) => ("message", it.name().into()),
        Kind::Message(it) => ("message", format!("Open<{}>", it.name())),
        Kind::String => ("string", "String".into()),
        Kind::Bytes => ("bytes", "Vec<u8>".into()),
        Kind::Bool => ("bool", "bool".into()),
        Kind::Int32 => ("int32", "i32".into()),
        Kind::Int64 => ("int64", "i64".into()),
        other => panic!("Kubernetes has no fields of type {other:?}"),
    }
}

fn schema(message: &MessageDescriptor) -> String {
    let reserved = message.reserved_ranges().map(|range| range.start);
    let last = reserved.chain(message.fields().map(|it| it.number())).max().unwrap_or(0);
    let entry = |field: FieldDescriptor| format!("({0:?}, &self.r#{0}),", field.name());
    let entries: String = message.fields().map(entry).collect();
    format!(
        "impl Schema for {} {{
    const LAST: u32 = {last};
    fn to_json<'a>(&'a self, newer: &'a [SmolStr]) -> Json<'a> {{ object(&[{entries}], newer) }}
}}\n",
        message.name()
    )
}
