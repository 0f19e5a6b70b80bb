workspace(name = "tessera")

load("//third_party:prebuilt.bzl", "prebuilt")

# Bazel's built-in toolchain files load rules_cc; this stand-in keeps the build off the network.
local_repository(
    name = "rules_cc",
    path = "third_party/offline/rules_cc",
)

# `./dev` creates the environments below and passes their locations in the named variables.
# Only builds that ask for CUDA or the wheel read the last two.

TORCH_HEADERS = [
    "include/ATen",
    "include/c10",
    "include/caffe2",
    "include/torch",
]

prebuilt(
    name = "base",
    build_file = "//third_party:base.BUILD",
    paths = [
        "bin",
        "include/CLI",
        "include/absl",
        "include/arrow",
        "include/catch2",
        "include/fmt",
        "include/google",
        "include/grpc",
        "include/grpcpp",
        "include/hwy",
        "include/nlohmann",
        "include/openssl",
        "include/parquet",
        "include/spdlog",
        "include/sqlite3.h",
        "include/utf8_range.h",
        "include/utf8_validity.h",
        "include/xxhash.h",
        "include/yaml-cpp",
    ],
    variable = "TESSERA_BASE_ENV",
)

prebuilt(
    name = "clang",
    build_file = "//third_party:clang.BUILD",
    variable = "TESSERA_BASE_ENV",
)

prebuilt(
    name = "http",
    build_file = "//third_party:http.BUILD",
    paths = ["include/httplib.h"],
    variable = "TESSERA_HTTP_ENV",
)

prebuilt(
    name = "torch_conda",
    build_file = "//third_party:torch.BUILD",
    paths = TORCH_HEADERS,
    variable = "TESSERA_BASE_ENV",
)

prebuilt(
    name = "torch_wheel",
    build_file = "//third_party:torch.BUILD",
    paths = TORCH_HEADERS,
    variable = "TESSERA_TORCH_WHEEL",
)

prebuilt(
    name = "cuda",
    build_file = "//third_party:cuda.BUILD",
    paths = [
        "bin",
        "include/nccl.h",
        "targets/x86_64-linux/include",
    ],
    variable = "TESSERA_CUDA_ENV",
)
