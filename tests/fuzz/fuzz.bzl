"""The rule for fuzz targets."""

load("//third_party:catch2.bzl", "catch2_test")

def fuzz_target(name, deps):
    """Makes `<name>_test` and, for `./dev fuzz`, `<name>_fuzzer` from `<name>_fuzz.cc`.

    Args:
      name: the target. Inputs that are worth keeping go in `corpus/<name>/`.
      deps: the parser under test.
    """
    native.cc_library(
        name = name + "_fuzz",
        testonly = True,
        srcs = [name + "_fuzz.cc"],
        deps = deps + [":fuzz_target"],
        alwayslink = True,
    )
    catch2_test(
        name = name + "_test",
        srcs = [],
        data = native.glob(["corpus/{}/*".format(name)], allow_empty = True),
        env = {"FUZZ_CORPUS": "{}/corpus/{}".format(native.package_name(), name)},
        deps = [name + "_fuzz", ":replay"],
    )
    native.cc_binary(
        name = name + "_fuzzer",
        testonly = True,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_fuzz", ":libfuzzer_hooks"],
    )
