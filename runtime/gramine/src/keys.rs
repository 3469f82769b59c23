//! A parsed Gramine manifest, from which each key is removed as it is converted.

use std::fmt::Display;

use clathra_manifest::error::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::template::Rendered;

pub struct Keys<'a> {
    /// What goes before the name of a key in this table.
    prefix: String,
    table: DeTable<'a>,
    source: &'a Rendered,
}

/// A value that has been taken.
pub struct Item<'a> {
    pub name: String,
    value: Spanned<DeValue<'a>>,
    source: &'a Rendered,
}

impl<'a> Keys<'a> {
    pub fn parse(source: &'a Rendered) -> Result<Self> {
        let table = DeTable::parse(&source.text).map_err(|error| {
            Error::new(format!("this is not TOML: {}", error.message()))
                .at(error.span().and_then(|span| source.locate(span)))
        })?;
        Ok(Self { prefix: String::new(), table: table.into_inner(), source })
    }

    /// Takes a key by its dotted `path`.
    pub fn take(&mut self, path: &str) -> Option<Item<'a>> {
        let mut parts = path.split('.');
        let last = parts.next_back()?;
        let table = parts.try_fold(&mut self.table, |table, part| {
            match table.get_mut(part)?.get_mut() {
                DeValue::Table(inner) => Some(inner),
                _ => None,
            }
        })?;
        let value = table.remove(last)?;
        Some(Item { name: format!("{}{path}", self.prefix), value, source: self.source })
    }

    /// False if it is absent.
    pub fn flag(&mut self, path: &str) -> Result<bool> {
        let Some(item) = self.take(path) else { return Ok(false) };
        item.value.get_ref().as_bool().ok_or_else(|| item.refuse("true or false"))
    }

    /// Zero if it is absent.
    pub fn number<T>(&mut self, path: &str, most: T) -> Result<T>
    where
        T: TryFrom<u64> + Default + Display + Ord,
    {
        let Some(item) = self.take(path) else { return Ok(T::default()) };
        let digits = item.value.get_ref().as_integer();
        let number = digits.and_then(|it| u64::from_str_radix(it.as_str(), it.radix()).ok());
        let number = number.and_then(|it| T::try_from(it).ok()).filter(|it| *it <= most);
        number.ok_or_else(|| item.refuse(&format!("a whole number from 0 to {most}")))
    }

    /// Empty if it is absent.
    pub fn array(&mut self, path: &str) -> Result<Vec<Item<'a>>> {
        self.take(path).map_or(Ok(Vec::new()), |item| item.array())
    }

    /// The entries of a table whose keys are of the user's choosing.
    pub fn entries(&mut self, path: &str) -> Result<Vec<(String, Item<'a>)>> {
        let Some(item) = self.take(path) else { return Ok(Vec::new()) };
        let Keys { prefix, table, source } = item.table()?;
        let item = |key: String, value| {
            let name = format!("{prefix}{key}");
            (key, Item { name, value, source })
        };
        Ok(table.into_iter().map(|(key, value)| item(key.into_inner().into(), value)).collect())
    }

    /// The keys that are left. A table that `is_whole` has one name for all that is in it.
    pub fn into_names(self, is_whole: fn(&str) -> bool) -> Vec<String> {
        let Self { prefix, table, source } = self;
        let mut names = Vec::new();
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            match value.into_inner() {
                DeValue::Table(table) if !is_whole(&name) => {
                    names.extend(Self { prefix: name + ".", table, source }.into_names(is_whole));
                }
                _ => names.push(name),
            }
        }
        names
    }
}

impl<'a> Item<'a> {
    pub fn string(&self) -> Result<&str> {
        let text = self.value.get_ref().as_str().filter(|text| !text.contains('\0'));
        text.ok_or_else(|| self.refuse("a string in quotes, with no NUL"))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn table(&self) -> Result<Keys<'a>> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(Keys {
                prefix: format!("{}.", self.name),
                table: table.clone(),
                source: self.source,
            }),
            _ => Err(self.refuse("a table")),
        }
    }

    pub fn array(&self) -> Result<Vec<Self>> {
        let values = self.value.get_ref().as_array().ok_or_else(|| self.refuse("an array"))?;
        let item = |(index, value): (usize, &Spanned<DeValue<'a>>)| Self {
            name: format!("{}[{index}]", self.name),
            value: value.clone(),
            source: self.source,
        };
        Ok(values.iter().enumerate().map(item).collect())
    }

    pub fn refuse(&self, expected: &str) -> Error {
        self.error(&format!("expected {expected}"))
    }

    pub fn error(&self, fault: &str) -> Error {
        Error::new(format!("{}: {fault}", self.name)).at(self.source.locate(self.value.span()))
    }
}
