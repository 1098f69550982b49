fn main() {
    // Without a name of its own, a program would look for the library where it was linked.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libawpd.so.0");
}
