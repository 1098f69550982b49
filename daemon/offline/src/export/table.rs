//! A Parquet file that takes rows, of the few column types that a dataset has.

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, FloatType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use std::fs::{self, File};
use std::path::Path;

const GROUP_BYTES_MAX: usize = 8 << 20;

pub enum Cell {
    Integer(u64),
    Float(f32),
    Floats(Vec<f32>),
    Text(String),
    /// A list with this one item.
    Texts(String),
    /// As Hugging Face's `Image` feature stores one.
    Image(Vec<u8>),
}

impl Cell {
    fn declaration(&self, name: &str) -> String {
        let list = |item| {
            format!("required group {name} (LIST) {{ repeated group list {{ required {item}; }} }}")
        };
        match self {
            Self::Integer(_) => format!("required int64 {name};"),
            Self::Float(_) => format!("required float {name};"),
            Self::Floats(_) => list("float element"),
            Self::Text(_) => format!("required binary {name} (STRING);"),
            Self::Texts(_) => list("binary element (STRING)"),
            Self::Image(_) => format!(
                "required group {name} {{ required binary bytes; optional binary path (STRING); }}"
            ),
        }
    }
}

/// One column's values since the last row group. Only one of its lists is in use.
#[derive(Default)]
struct Column {
    integers: Vec<i64>,
    floats: Vec<f32>,
    bytes: Vec<ByteArray>,
    /// For a list: 0 for each row's first item, and 1 for the others.
    repeats: Vec<i16>,
    is_image: bool,
}

pub struct Table {
    writer: SerializedFileWriter<File>,
    columns: Vec<Column>,
    held_bytes: usize,
}

impl Table {
    /// `first` is its first row. `index` names the column that pandas is to take for the index.
    pub fn create(
        path: &Path,
        first: Vec<(String, Cell)>,
        index: Option<&str>,
    ) -> anyhow::Result<Self> {
        let fields: String =
            first.iter().map(|(name, cell)| cell.declaration(name) + " ").collect();
        let pandas = index.map(|name| {
            let column = serde_json::json!({"name": null, "field_name": name, "pandas_type": "unicode", "numpy_type": "object", "metadata": null});
            let facts = serde_json::json!({"index_columns": [name], "columns": [column], "column_indexes": []});
            vec![KeyValue::new("pandas".into(), facts.to_string())]
        });
        let properties = WriterProperties::builder()
            // JPEG is compressed already, and the rest is small.
            .set_compression(Compression::UNCOMPRESSED)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_key_value_metadata(pandas);
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let schema = parse_message_type(&format!("message schema {{ {fields}}}"))?;
        let writer = SerializedFileWriter::new(
            File::create_new(path)?,
            schema.into(),
            properties.build().into(),
        )?;
        let mut table = Self {
            writer,
            columns: first.iter().map(|_| Column::default()).collect(),
            held_bytes: 0,
        };
        table.push(first.into_iter().map(|(_, cell)| cell))?;
        Ok(table)
    }

    pub fn push(&mut self, row: impl Iterator<Item = Cell>) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(row) {
            column.is_image = matches!(cell, Cell::Image(_));
            column.repeats.extend(matches!(cell, Cell::Texts(_)).then_some(0));
            self.held_bytes += 8;
            let bytes = match cell {
                Cell::Integer(value) => {
                    column.integers.push(value.cast_signed());
                    continue;
                }
                Cell::Float(value) => {
                    column.floats.push(value);
                    continue;
                }
                Cell::Floats(values) => {
                    self.held_bytes += 6 * values.len();
                    column.repeats.extend((0..values.len()).map(|index| i16::from(index > 0)));
                    column.floats.extend(values);
                    continue;
                }
                Cell::Text(text) | Cell::Texts(text) => text.into_bytes(),
                Cell::Image(jpeg) => jpeg,
            };
            self.held_bytes += bytes.len();
            column.bytes.push(bytes.into());
        }
        if self.held_bytes >= GROUP_BYTES_MAX { self.write_group() } else { Ok(()) }
    }

    pub fn size_bytes(&self) -> usize {
        self.writer.bytes_written() + self.held_bytes
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for Column { integers, floats, bytes, repeats, is_image } in
            self.columns.iter_mut().map(std::mem::take)
        {
            let is_there = vec![1; repeats.len()];
            let levels = if repeats.is_empty() {
                (None, None)
            } else {
                (Some(&is_there[..]), Some(&repeats[..]))
            };
            match (integers.is_empty(), floats.is_empty()) {
                (false, _) => write_column::<Int64Type>(&mut group, &integers, levels)?,
                (_, false) => write_column::<FloatType>(&mut group, &floats, levels)?,
                _ => write_column::<ByteArrayType>(&mut group, &bytes, levels)?,
            }
            if is_image {
                // Each `path` is null.
                write_column::<ByteArrayType>(
                    &mut group,
                    &[],
                    (Some(&vec![0; bytes.len()]), None),
                )?;
            }
        }
        self.held_bytes = 0;
        group.close().map(drop)
    }

    pub fn finish(mut self) -> Result<()> {
        if self.held_bytes > 0 {
            self.write_group()?;
        }
        Ok(self.writer.into_inner()?.sync_all()?)
    }
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<File>,
    values: &[T::T],
    (definitions, repetitions): (Option<&[i16]>, Option<&[i16]>),
) -> Result<()> {
    let mut column =
        group.next_column()?.ok_or(ParquetError::General("a column too many".into()))?;
    column.typed::<T>().write_batch(values, definitions, repetitions)?;
    column.close()
}
