//! What a user gets: the installation, the return of pools at boot, and the manual.

mod boot;
mod install;
mod manual;
mod pages;
