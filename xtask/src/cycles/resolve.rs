//! Follows paths through imports and re-exports to the module that defines what they name.
//!
//! It knows no types, so it does not see where the method of a call is defined.

use super::modules::{ModulePath, Modules};

#[derive(Clone, Copy)]
enum Target<'a> {
    Module(&'a ModulePath),
    ItemOf(&'a ModulePath),
}

/// Each use of another module of the crate: the user, the module used, and the path as written.
pub fn uses(modules: &Modules) -> Vec<(&ModulePath, &ModulePath, String)> {
    let mut uses = Vec::new();
    for (user, module) in modules {
        let resolve = |path: &[String]| {
            let pending = Vec::new();
            Resolver { modules, pending }.path(user, path, false)
        };
        for import in &module.imports {
            let home = match resolve(&import.path) {
                // What it takes from an ancestor shows in its code, and may be a re-export.
                Some(Target::Module(home)) if user.starts_with(home) => continue,
                Some(Target::Module(home) | Target::ItemOf(home)) => home,
                None => continue,
            };
            if !(import.is_public && home.starts_with(user)) {
                uses.push((user, home, import.path.join("::")));
            }
        }
        for path in &module.mentions {
            let is_variable = matches!(&path[..], [name] if module.variables.contains(name));
            if let Some(Target::ItemOf(home)) = resolve(path).filter(|_| !is_variable) {
                uses.push((user, home, path.join("::")));
            }
        }
    }
    uses.retain(|(user, home, _)| user != home);
    uses
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The lookups under way, since globs may lead back to where they began.
    pending: Vec<(&'a ModulePath, String, bool)>,
}

impl<'a> Resolver<'a> {
    /// `None` for what another crate defines. A function may share a module's name, so `is_prefix`
    /// says that more of the path follows, which makes it the module.
    fn path(
        &mut self,
        from: &'a ModulePath,
        path: &[String],
        is_prefix: bool,
    ) -> Option<Target<'a>> {
        let mut target = Target::Module(from);
        for (index, name) in path.iter().enumerate() {
            let Target::Module(at) = target else { break };
            target = match name.as_str() {
                "crate" => self.module(&[])?,
                "super" => self.module(at.split_last()?.1)?,
                "self" => target,
                _ => match self.name(at, name, is_prefix || index + 1 < path.len()) {
                    Some(found) => found,
                    None if index > 0 && self.is_from_macro(at, name) => Target::ItemOf(at),
                    None => return None,
                },
            };
        }
        Some(target)
    }

    fn module(&self, path: &[String]) -> Option<Target<'a>> {
        Some(Target::Module(self.modules.get_key_value(path)?.0))
    }

    /// Of a name that is not found in a module. The root also holds what upstream defines.
    fn is_from_macro(&self, at: &ModulePath, name: &str) -> bool {
        let mut imports = self.modules[at].imports.iter();
        !at.is_empty() && imports.all(|import| import.name.as_deref() != Some(name))
    }

    fn name(&mut self, at: &'a ModulePath, name: &str, is_prefix: bool) -> Option<Target<'a>> {
        let lookup = (at, name.to_owned(), is_prefix);
        if self.pending.contains(&lookup) {
            return None;
        }
        self.pending.push(lookup);
        let target = self.search(at, name, is_prefix);
        self.pending.pop();
        target
    }

    fn search(&mut self, at: &'a ModulePath, name: &str, is_prefix: bool) -> Option<Target<'a>> {
        let module = &self.modules[at];
        let child = self.module(&[&at[..], &[name.to_owned()]].concat());
        if is_prefix && child.is_some() {
            return child;
        }
        if module.items.contains(name) {
            return Some(Target::ItemOf(at));
        }
        let mut imports = module.imports.iter();
        if let Some(import) = imports.find(|import| import.name.as_deref() == Some(name)) {
            return self.path(at, &import.path, is_prefix).or(child);
        }
        let mut globs = module.imports.iter().filter(|import| import.name.is_none());
        child.or_else(|| {
            globs.find_map(|glob| match self.path(at, &glob.path, true)? {
                Target::Module(source) => self.name(source, name, is_prefix),
                Target::ItemOf(_) => None,
            })
        })
    }
}
