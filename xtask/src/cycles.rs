//! `cargo xtask cycles`: fails if the modules of a crate import each other in a circle.
//!
//! Each module has a graph. Its nodes are the module's children, each with all that lies below it,
//! and the module's own code. So a child may use what its parent defines only if the parent's code
//! does not use that child. Declaring a child, or re-exporting from it, is not a use.

mod modules;
mod resolve;
#[cfg(test)]
mod tests;

use crate::paths::checkout;
use crate::process::stdout;
use anyhow::{ensure, Result};
use modules::{ModulePath, Modules};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
pub struct Args {
    /// A checkout, or a folder in one [default: this checkout]
    folder: Option<PathBuf>,
}

/// For each node, the nodes that it uses, each with one place where it does.
type Graph<'a> = BTreeMap<&'a [String], BTreeMap<&'a [String], String>>;

pub fn run(Args { folder }: Args) -> Result<()> {
    let folder = folder.as_deref().unwrap_or(checkout());
    let mut git = Command::new("git");
    git.arg("-C").arg(folder);
    let files = stdout(git.args(["ls-files", "-zco", "--exclude-standard", "*.rs"]))?;
    let files = files.split_terminator('\0').map(Path::new);
    let roots: Vec<&Path> = files.filter(|file| is_crate_root(folder, file)).collect();
    ensure!(!roots.is_empty(), "{} holds no crate", folder.display());
    let mut cycles = Vec::new();
    for root in &roots {
        cycles.extend(cycles_of_crate(folder, root)?);
    }
    ensure!(cycles.is_empty(), "import cycles:\n\n{}", cycles.join("\n"));
    println!("No import cycle in {} crates", roots.len());
    Ok(())
}

/// Goes by cargo's layout, which also finds the crates that are not in the workspace.
fn is_crate_root(folder: &Path, file: &Path) -> bool {
    let file = folder.join(file);
    let is_in_package = |up| {
        let package = file.ancestors().nth(up);
        package.is_some_and(|package| package.join("Cargo.toml").exists())
    };
    let is_root = file.ends_with("lib.rs")
        || file.ends_with("main.rs")
        || file.ends_with("build.rs") && is_in_package(1)
        || is_in_package(2) && !file.with_file_name("").ends_with("src");
    is_root && file.exists()
}

fn cycles_of_crate(folder: &Path, root: &Path) -> Result<Vec<String>> {
    let modules = modules::read(folder, root)?;
    let uses = resolve::uses(&modules);
    let mut graphs: BTreeMap<&[String], Graph> = BTreeMap::new();
    for (user, home, path) in &uses {
        let shared = user.iter().zip(*home).take_while(|(a, b)| a == b).count();
        let place = || format!("{} uses {path}", modules[*user].file.display());
        let graph = graphs.entry(&user[..shared]).or_default();
        let edges = graph.entry(node(user, shared)).or_default();
        edges.entry(node(home, shared)).or_insert_with(place);
    }
    let describe_all = |graph| cycles(graph).map(|cycle| describe(graph, &cycle, &modules));
    Ok(graphs.values().flat_map(describe_all).collect())
}

/// Shortest first, and none that shares an edge with an earlier one. Each ends where it began.
fn cycles<'a>(graph: &Graph<'a>) -> impl Iterator<Item = Vec<&'a [String]>> {
    let mut cycles = Vec::new();
    for (&user, homes) in graph {
        let routes = homes.keys().filter_map(|home| route(graph, home, user));
        cycles.extend(routes.map(|back| [vec![user], back].concat()));
    }
    cycles.sort_by_key(Vec::len);
    let mut shown = BTreeSet::new();
    cycles.into_iter().filter(move |cycle| {
        let edges = BTreeSet::from_iter(cycle.windows(2).map(<[_]>::to_vec));
        let is_new = shown.is_disjoint(&edges);
        if is_new {
            shown.extend(edges);
        }
        is_new
    })
}

/// What stands for a module in the graph of its ancestor at `depth`.
fn node(module: &ModulePath, depth: usize) -> &[String] {
    module.get(..=depth).unwrap_or(module)
}

/// The shortest route, with both of its ends.
fn route<'a>(graph: &Graph<'a>, from: &'a [String], to: &[String]) -> Option<Vec<&'a [String]>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![from]]), BTreeSet::from([from]));
    while let Some(route) = routes.pop_front() {
        let last = *route.last()?;
        if last == to {
            return Some(route);
        }
        let next = graph.get(last).into_iter().flat_map(BTreeMap::keys);
        let next = next.filter(|node| seen.insert(node));
        routes.extend(next.map(|node| [&route[..], &[node]].concat()));
    }
    None
}

fn describe(graph: &Graph, cycle: &[&[String]], modules: &Modules) -> String {
    let name = |node: &&[String]| match node.is_empty() {
        true => modules[*node].file.display().to_string(),
        false => node.join("::"),
    };
    let mut text = Vec::from_iter(cycle.iter().map(name)).join(" -> ") + "\n";
    for step in cycle.windows(2) {
        text += &format!("  {}\n", graph[step[0]][step[1]]);
    }
    text
}
