//! Reads a crate's modules: what each defines, imports and mentions.
//!
//! Code under `#[cfg(test)]` is left out, and so is included code, which is upstream's.

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, ItemMod, Lit, UseTree, Visibility};

/// The names that lead from the crate's root to a module.
pub type ModulePath = Vec<String>;
pub type Modules = BTreeMap<ModulePath, Module>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub items: BTreeSet<String>,
    pub imports: Vec<Import>,
    /// The paths in its code.
    pub mentions: BTreeSet<Vec<String>>,
    /// The names of its variables, which hide items that a glob imports.
    pub variables: BTreeSet<String>,
}

pub struct Import {
    /// `None` for a glob.
    pub name: Option<String>,
    pub path: Vec<String>,
    pub is_public: bool,
}

pub fn read(checkout: &Path, root: &Path) -> Result<Modules> {
    let modules = Modules::new();
    let mut reader = Reader { checkout, modules };
    reader.file(Vec::new(), root, &root.with_file_name(""))?;
    Ok(reader.modules)
}

struct Reader<'a> {
    checkout: &'a Path,
    modules: Modules,
}

impl Reader<'_> {
    /// `folder` holds the files of the module's children.
    fn file(&mut self, path: ModulePath, file: &Path, folder: &Path) -> Result<()> {
        let unreadable = || format!("cannot read {}", file.display());
        let text = fs::read_to_string(self.checkout.join(file)).with_context(unreadable)?;
        let items = syn::parse_file(&text).with_context(unreadable)?.items;
        self.module(path, &items, file, folder, &file.with_file_name(""))
    }

    /// A `#[path]` among the items is relative to `base`.
    fn module(
        &mut self,
        path: ModulePath,
        items: &[Item],
        file: &Path,
        folder: &Path,
        base: &Path,
    ) -> Result<()> {
        let mut module = Module {
            file: file.to_owned(),
            ..Module::default()
        };
        for item in items {
            let (attributes, name) = header(item);
            if attributes.iter().any(is_test_only) {
                continue;
            }
            let Item::Mod(child) = item else {
                module.items.extend(name.map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            let name = child.ident.to_string();
            let (inner, chosen) = (folder.join(&name), chosen_path(child).map(|p| base.join(p)));
            let path = [&path[..], &[name]].concat();
            match (&child.content, chosen) {
                (Some((_, items)), chosen) => {
                    let inner = chosen.unwrap_or(inner);
                    self.module(path, items, file, &inner, &inner)?;
                }
                (None, Some(file)) => self.file(path, &file, &file.with_file_name(""))?,
                (None, None) if self.checkout.join(&inner).join("mod.rs").exists() => {
                    self.file(path, &inner.join("mod.rs"), &inner)?;
                }
                (None, None) => self.file(path, &inner.with_extension("rs"), &inner)?,
            }
        }
        self.modules.insert(path, module);
        Ok(())
    }
}

fn header(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_test_only(attribute: &Attribute) -> bool {
    let condition = attribute.parse_args::<syn::Ident>();
    attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
}

fn chosen_path(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|a| a.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.value()),
        _ => None,
    }
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Vec<String>, is_public: bool) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_public);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.import(tree, path.clone(), is_public));
            }
            UseTree::Name(leaf) => (Some(&leaf.ident), None),
            UseTree::Rename(leaf) => (Some(&leaf.ident), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => (None, None),
        };
        path.extend(last.filter(|last| *last != "self").map(ToString::to_string));
        let name = last.and(rename.or(path.last().cloned()));
        self.imports.push(Import {
            name,
            path,
            is_public,
        });
    }

    /// A macro's input has no grammar, so each run of names with `::` between them is a path.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut marks) = (Vec::new(), String::new());
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    marks.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if marks == "::" => path.push(name.to_string()),
                TokenTree::Ident(name) if marks != "." => {
                    let ended = std::mem::replace(&mut path, vec![name.to_string()]);
                    self.mentions.insert(ended);
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
            marks.clear();
        }
        self.mentions.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_public = !matches!(item.vis, Visibility::Inherited);
        self.import(&item.tree, Vec::new(), is_public);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|step| step.ident.to_string());
        self.mentions.insert(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        // A pattern in capitals is a constant.
        match name.starts_with(char::is_uppercase) {
            true => self.mentions.insert(vec![name]),
            false => self.variables.insert(name),
        };
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scan(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    /// `pub(super)` uses nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
