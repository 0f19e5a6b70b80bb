// Times the embedding and interaction kernels of one backend, against its copy bandwidth.

#include <getopt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/kernels/backend.h"
#include "tests/kernels/device_array.h"
#include "tests/kernels/device_batch.h"
#include "tests/kernels/reference.h"

namespace tessera {
namespace {

constexpr const char* kUsage = R"(Usage: kernel_bench [OPTION...]

  --shape NAME      multi-hot (default), one-hot, small-batch, or mlperf (26 GiB of fp32 weights)
  --ids NAME        uniform or zipf; the default is uniform for multi-hot and otherwise zipf
  --dtype NAME      fp32 (default), fp16 or bf16
  --optimizer NAME  as in a job file (default: rowwise_adagrad)
  --clock NAME      wall (default), or thread: this thread's CPU time, for OMP_NUM_THREADS=1
  --json            print JSON, not a table

GB/s counts each id's row once, and each distinct row's weights and state as read and written. Rows
that stay in a cache can take it past the copy's bandwidth, which counts reads and writes.
)";

// Calls take turns on several batches, so that none finds its rows in the cache from the last.
constexpr int kBatches = 4;
constexpr int kRounds = 5;
constexpr int64_t kFloatBytes = sizeof(float);

struct Shape {
  std::vector<int64_t> rows;
  std::vector<int64_t> bag_lengths;
  int32_t dim = 0;
  int64_t samples = 0;
};

std::map<std::string, Shape> Shapes() {
  const std::vector<int64_t> criteo = {1460,  583,     10131227, 2202608, 305,     24,   12517,
                                       633,   3,       93145,    5683,    8351593, 3194, 27,
                                       14992, 5461306, 10,       5652,    2173,    4,    7046547,
                                       18,    15,      286181,   105,     142572};
  constexpr int64_t kCap = 10'000'000;
  const std::vector<int64_t> mlperf = {kCap, 39060,   17295,  7424, 20265,  3,     7122, 1543, 63,
                                       kCap, 3067956, 405282, 10,   2209,   11938, 155,  4,    976,
                                       14,   kCap,    kCap,   kCap, 590152, 12973, 108,  36};
  const std::vector<int64_t> mlperf_lengths = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                               6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
  const std::vector<int64_t> ones(criteo.size(), 1);
  return {
      {"multi-hot", {std::vector<int64_t>(32, 100'000), std::vector<int64_t>(32, 20), 128, 2048}},
      {"one-hot", {criteo, ones, 16, 2048}},
      {"small-batch", {criteo, ones, 16, 128}},
      {"mlperf", {mlperf, mlperf_lengths, 128, 6912}}};
}

struct Options {
  Shape shape;
  bool zipf = false;
  Dtype dtype = Dtype::kFp32;
  OptimizerKind optimizer = OptimizerKind::kSgd;
  clockid_t clock = CLOCK_MONOTONIC;
};

struct Result {
  std::string name;
  double seconds = 0;
  int64_t bytes = 0;

  double GigabytesPerSecond() const { return static_cast<double>(bytes) / seconds / 1e9; }
};

using Flags = std::map<std::string, std::string>;

Flags ParseFlags(int argc, char** argv) {
  constexpr std::array<option, 8> kFlags = {{{"shape", required_argument},
                                             {"ids", required_argument},
                                             {"dtype", required_argument},
                                             {"optimizer", required_argument},
                                             {"clock", required_argument},
                                             {"json", no_argument},
                                             {"help", no_argument},
                                             {}}};
  Flags flags = {{"shape", "multi-hot"},
                 {"dtype", "fp32"},
                 {"optimizer", "rowwise_adagrad"},
                 {"clock", "wall"}};
  int index = 0;
  int status = 0;
  while ((status = getopt_long(argc, argv, "", kFlags.data(), &index)) == 0) {
    flags[kFlags[index].name] = optarg == nullptr ? "" : optarg;
  }
  if (status != -1 || optind < argc) throw std::invalid_argument("see --help for the options");
  flags.try_emplace("ids", flags["shape"] == "multi-hot" ? "uniform" : "zipf");
  return flags;
}

template <typename T>
T Choose(const Flags& flags, const std::string& flag, const std::map<std::string, T>& choices) {
  const auto choice = choices.find(flags.at(flag));
  if (choice != choices.end()) return choice->second;
  throw std::invalid_argument("--" + flag + " cannot be \"" + flags.at(flag) + "\"; see --help");
}

Options OptionsFrom(const Flags& flags) {
  return {
      .shape = Choose(flags, "shape", Shapes()),
      .zipf = Choose<bool>(flags, "ids", {{"uniform", false}, {"zipf", true}}),
      .dtype = Choose<Dtype>(
          flags, "dtype", {{"fp32", Dtype::kFp32}, {"fp16", Dtype::kFp16}, {"bf16", Dtype::kBf16}}),
      .optimizer =
          Choose<OptimizerKind>(flags, "optimizer",
                                {{"sgd", OptimizerKind::kSgd},
                                 {"adagrad", OptimizerKind::kAdagrad},
                                 {"rowwise_adagrad", OptimizerKind::kRowwiseAdagrad},
                                 {"adam", OptimizerKind::kAdam},
                                 {"partial_rowwise_adam", OptimizerKind::kPartialRowwiseAdam},
                                 {"lamb", OptimizerKind::kLamb},
                                 {"partial_rowwise_lamb", OptimizerKind::kPartialRowwiseLamb}}),
      .clock = Choose<clockid_t>(flags, "clock",
                                 {{"wall", CLOCK_MONOTONIC}, {"thread", CLOCK_THREAD_CPUTIME_ID}})};
}

// Zipf ids follow the continuous power law, and their ranks are scattered over the table.
int64_t DrawId(std::mt19937_64& random, int64_t rows, bool zipf) {
  if (!zipf) return static_cast<int64_t>(random() % rows);
  constexpr double kPower = 1 - 1.05;
  constexpr int64_t kLargePrime = 2'654'435'761;
  const double share = std::generate_canonical<double, 53>(random);
  const double rank = std::pow(1 + share * (std::pow(rows + 1, kPower) - 1), 1 / kPower);
  return static_cast<int64_t>(rank) * kLargePrime % rows;
}

int64_t CountDistinct(std::vector<int64_t> ids) {
  std::ranges::sort(ids);
  return std::ranges::unique(ids).begin() - ids.begin();
}

class Benchmark {
 public:
  Benchmark(const Options& options, const backend::Variant& variant)
      : options_(options), kernels_(*variant.kernels), stream_(variant.stream) {}

  Result TimeCopy() {
    constexpr int64_t kBytes = 512 << 20;
    const Matrix source = RandomMatrix(kBytes / kFloatBytes / 1024, 1024);
    const Matrix target = RandomMatrix(source.rows, source.columns);
    return Time("copy", 2 * kBytes,
                [&](int) { backend::CopyOnDevice(target.data, source.data, kBytes, stream_); });
  }

  std::vector<Result> TimeEmbeddings() {
    const Shape& shape = options_.shape;
    std::vector<TileView> tiles;
    tiles.reserve(shape.rows.size());
    for (const int64_t rows : shape.rows) {
      tiles.push_back(NewTile(rows, shape.dim, options_.dtype, options_.optimizer));
    }
    std::vector<DeviceBatch> batches;
    std::vector<void*> workspaces;
    int64_t ids = 0;
    int64_t distinct_rows = 0;
    for (int batch = 0; batch < kBatches; ++batch) {
      const std::vector<reference::Bags> segments = DrawSegments();
      for (const reference::Bags& bags : segments) {
        ids += std::ssize(bags.ids);
        distinct_rows += CountDistinct(bags.ids);
      }
      batches.emplace_back(tiles, segments);
      workspaces.push_back(Allocate<char>(kernels_.UpdateWorkspaceBytes(batches.back().lookup())));
    }
    ids /= kBatches;
    distinct_rows /= kBatches;

    const Matrix pooled = RandomMatrix(shape.samples, std::ssize(tiles) * shape.dim);
    const Matrix gradients = RandomMatrix(pooled.rows, pooled.columns);
    const StateWidths state = StateWidthsOf(options_.optimizer, shape.dim);
    const int64_t id_bytes = ids * sizeof(int64_t);
    const int64_t weight_bytes = shape.dim * SizeOf(options_.dtype);
    const int64_t row_bytes = weight_bytes + (state.first + state.second) * kFloatBytes;
    const reference::Optimizer optimizer{.kind = options_.optimizer};
    int64_t step = 0;
    const auto pool = [&](int batch) {
      kernels_.Pool(batches[batch].lookup(), pooled.data, stream_);
    };
    const auto sort = [&](int batch) {
      kernels_.SortIds(batches[batch].lookup(), workspaces[batch], stream_);
    };
    const auto update = [&](int batch) {
      kernels_.UpdateRows(batches[batch].lookup(), workspaces[batch], gradients.data,
                          std::array{optimizer.At(++step)}, stream_);
    };
    return {
        Time("Pool", id_bytes + ids * weight_bytes + BytesOf(pooled), pool),
        Time("SortIds", 2 * id_bytes, sort),
        Time("UpdateRows", id_bytes + BytesOf(gradients) + 2 * distinct_rows * row_bytes, update)};
  }

  std::vector<Result> TimeInteraction() {
    const Shape& shape = options_.shape;
    const int64_t features = std::ssize(shape.rows);
    const auto random_inputs = [&] {
      return InteractionInputs{RandomMatrix(shape.samples, shape.dim),
                               RandomMatrix(shape.samples, features * shape.dim)};
    };
    const InteractionInputs inputs = random_inputs();
    const InteractionInputs gradients = random_inputs();
    const Matrix output = RandomMatrix(shape.samples, shape.dim + features * (features + 1) / 2);
    const int64_t input_bytes = BytesOf(inputs.dense) + BytesOf(inputs.embeddings);
    return {Time("Interact", input_bytes + BytesOf(output),
                 [&](int) { kernels_.Interact(inputs, output, stream_); }),
            Time("InteractBackward", 2 * input_bytes + BytesOf(output),
                 [&](int) { kernels_.InteractBackward(inputs, output, gradients, stream_); })};
  }

 private:
  static int64_t BytesOf(const Matrix& matrix) {
    return matrix.rows * matrix.columns * kFloatBytes;
  }

  template <typename T>
  T* Allocate(int64_t size) {
    return reinterpret_cast<T*>(memory_.emplace_back(size * sizeof(T)).data());
  }

  TileView NewTile(int64_t rows, int64_t width, Dtype dtype, OptimizerKind optimizer) {
    const StateWidths state = StateWidthsOf(optimizer, width);
    const TileView tile{.weights = Allocate<char>(rows * width * SizeOf(dtype)),
                        .first_state = Allocate<float>(rows * state.first),
                        .second_state = Allocate<float>(rows * state.second),
                        .rows = rows,
                        .table_key = random_(),
                        .width = static_cast<int32_t>(width),
                        .dtype = dtype,
                        .optimizer = {optimizer}};
    kernels_.InitializeTile(tile, 0.1F, stream_);
    return tile;
  }

  Matrix RandomMatrix(int64_t rows, int64_t columns) {
    const TileView tile = NewTile(rows, columns, Dtype::kFp32, OptimizerKind::kSgd);
    return {static_cast<float*>(tile.weights), rows, columns, columns};
  }

  // A sample's features lie side by side in the pooled buffer, as the interaction reads them.
  std::vector<reference::Bags> DrawSegments() {
    const Shape& shape = options_.shape;
    const int64_t features = std::ssize(shape.rows);
    std::vector<reference::Bags> segments;
    for (int32_t tile = 0; tile < features; ++tile) {
      reference::Bags bags{.tile = tile, .place = {tile * shape.dim, features * shape.dim}};
      bags.ids.resize(shape.samples * shape.bag_lengths[tile]);
      std::ranges::generate(bags.ids,
                            [&] { return DrawId(random_, shape.rows[tile], options_.zipf); });
      for (int64_t sample = 1; sample <= shape.samples; ++sample) {
        bags.offsets.push_back(sample * shape.bag_lengths[tile]);
      }
      segments.push_back(std::move(bags));
    }
    return segments;
  }

  double Now() const {
    backend::Synchronize(stream_);
    timespec time{};
    clock_gettime(options_.clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  }

  // The median time of one call, after a round to warm up.
  Result Time(const std::string& name, int64_t bytes, const std::function<void(int)>& call) const {
    std::vector<double> rounds;
    for (int round = 0; round <= kRounds; ++round) {
      const double start = Now();
      for (int batch = 0; batch < kBatches; ++batch) {
        call(batch);
      }
      const double end = Now();
      if (round > 0) rounds.push_back((end - start) / kBatches);
    }
    std::ranges::sort(rounds);
    return {name, rounds[kRounds / 2], bytes};
  }

  const Options& options_;
  const Kernels& kernels_;
  StreamHandle stream_;
  std::mt19937_64 random_;
  std::vector<DeviceArray<char>> memory_;
};

// The first result is the copy's.
void PrintTable(const Flags& settings, const std::vector<Result>& results) {
  for (const auto& [name, value] : settings) {
    std::printf("%s=%s ", name.c_str(), value.c_str());
  }
  std::printf("\n%-18s %10s %9s %8s\n", "kernel", "ms", "GB/s", "of copy");
  for (const Result& result : results) {
    const double rate = result.GigabytesPerSecond();
    std::printf("%-18s %10.3f %9.1f %7.0f%%\n", result.name.c_str(), result.seconds * 1e3, rate,
                100 * rate / results[0].GigabytesPerSecond());
  }
}

void PrintJson(const Flags& settings, const std::vector<Result>& results) {
  std::printf("{");
  for (const auto& [name, value] : settings) {
    std::printf(R"("%s": "%s", )", name.c_str(), value.c_str());
  }
  const char* separator = R"("kernels": {)";
  for (const Result& result : results) {
    const double rate = result.GigabytesPerSecond();
    std::printf(R"(%s"%s": {"ms": %.6g, "gb_per_s": %.6g, "share_of_copy": %.4g})", separator,
                result.name.c_str(), result.seconds * 1e3, rate,
                rate / results[0].GigabytesPerSecond());
    separator = ", ";
  }
  std::printf("}}\n");
}

void Run(Flags flags) {
  const bool json = flags.erase("json") > 0;
  const Options options = OptionsFrom(flags);
  if (const std::string reason = backend::SkipReason(); !reason.empty()) {
    throw std::runtime_error(reason);
  }
  const backend::Variant variant = backend::Variants().front();
  flags["backend"] = variant.family;
  // Each part has a Benchmark of its own, which frees its memory for the next.
  std::vector<Result> results = {Benchmark(options, variant).TimeCopy()};
  for (const auto part : {&Benchmark::TimeEmbeddings, &Benchmark::TimeInteraction}) {
    std::ranges::copy(std::invoke(part, Benchmark(options, variant)), std::back_inserter(results));
  }
  (json ? PrintJson : PrintTable)(flags, results);
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  try {
    const tessera::Flags flags = tessera::ParseFlags(argc, argv);
    if (flags.contains("help")) {
      std::fputs(tessera::kUsage, stdout);
    } else {
      tessera::Run(flags);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kernel_bench: %s\n", error.what());
    return 1;
  }
}
