#include "daemon/worker/predict_main.h"

#include <fmt/format.h>
#include <getopt.h>

#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <stdexcept>
#include <string>
#include <string_view>

#include "daemon/cli/terminal.h"
#include "daemon/launcher/signals.h"
#include "pipeline/device/probe.h"
#include "pipeline/predict/predict.h"

namespace tessera {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

struct PredictRequest {
  PredictOptions options;
  std::string device = "auto";
  std::string table;
  bool json = false;
};

[[noreturn]] void RefuseUsage(const std::string& cause) {
  throw std::invalid_argument(cause + ". See `tessera predict --help`.");
}

int64_t CountOf(std::string_view flag, std::string_view text, int64_t least, int64_t most) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error == std::errc() && end == text.end() && count >= least && count <= most) return count;
  RefuseUsage(fmt::format("--{} must be a whole number from {} to {}", flag, least, most));
}

void Set(std::string_view flag, const std::string& value, PredictRequest& request) {
  PredictOptions& options = request.options;
  if (flag == "to") options.output = value;
  if (flag == "keep") options.kept.push_back(value);
  if (flag == "table") request.table = value;
  if (flag == "device") request.device = value;
  if (flag == "max-bad-rows") options.max_bad_rows = CountOf(flag, value, 0, INT64_MAX);
  if (flag == "batch-size") options.batch_size = CountOf(flag, value, 1, 1 << 20);
  if (flag == "threads") options.threads = static_cast<int>(CountOf(flag, value, 1, 4096));
  if (flag == "no-verify") options.verify = false;
  if (flag == "json") request.json = true;
}

// `tessera predict` has the help, and passes its flags on.
PredictRequest ParseFlags(int argc, char** argv) {
  constexpr auto kFlags = std::to_array<option>({{"to", required_argument},
                                                 {"keep", required_argument},
                                                 {"table", required_argument},
                                                 {"device", required_argument},
                                                 {"max-bad-rows", required_argument},
                                                 {"batch-size", required_argument},
                                                 {"threads", required_argument},
                                                 {"no-verify", no_argument},
                                                 {"json", no_argument},
                                                 {}});
  PredictRequest request;
  opterr = 0;
  int index = 0;
  for (int found = 0; (found = getopt_long(argc, argv, "", kFlags.data(), &index)) != -1;) {
    if (found != 0) RefuseUsage(fmt::format("{} is unknown, or lacks its value", argv[optind - 1]));
    Set(kFlags.at(index).name, optarg == nullptr ? "" : optarg, request);
  }
  if (optind == argc) RefuseUsage("MODEL_DIR is missing");
  request.options.model = argv[optind];
  request.options.inputs.assign(argv + optind + 1, argv + argc);
  return request;
}

void CheckUsage(const PredictRequest& request) {
  const PredictOptions& options = request.options;
  if (request.device != "auto" && request.device != "cpu" && request.device != "cuda") {
    RefuseUsage(fmt::format("--device is {:?}, but must be auto, cpu or cuda", request.device));
  }
  if (request.table.empty()) {
    if (options.inputs.empty()) RefuseUsage("name the files to score, or a table with --table");
  } else if (!options.inputs.empty() || !options.kept.empty() || options.max_bad_rows > 0) {
    RefuseUsage("--table reads no rows, so it goes with no INPUT, --keep or --max-bad-rows");
  }
}

bool UsesGpu(const std::string& device) {
  const bool has_gpu = device != "cpu" && CudaDeviceCount() > 0;
  if (device == "cuda" && !has_gpu) {
    throw std::runtime_error("cannot use --device cuda: " + WhyNoCuda());
  }
  return has_gpu;
}

PredictResult Run(PredictRequest request) {
  std::atomic<bool> is_interrupted = false;
  const SignalListener listener({SIGINT, SIGTERM, SIGHUP},
                                [&is_interrupted](int /*signal*/) { is_interrupted = true; });
  request.options.check_interrupt = [&is_interrupted] {
    if (is_interrupted) throw std::runtime_error("interrupted. Nothing was written.");
  };
  if (!request.table.empty()) return WriteVectors(request.options, request.table);
  CheckTorchVersion();
  request.options.uses_gpu = UsesGpu(request.device);
  return WriteScores(request.options);
}

void Report(const PredictRequest& request, const PredictResult& result) {
  if (result.bad_rows > 0) {
    PrintNote(fmt::format("tessera: rows without a score: {}. The first is {}", result.bad_rows,
                          result.first_bad_row));
  }
  if (result.dropped_ids > 0 || result.wrapped_ids > 0) {
    PrintNote(fmt::format("tessera: as in training, {} ids were dropped and {} wrapped.",
                          result.dropped_ids, result.wrapped_ids));
  }
  if (result.unknown_ids > 0) {
    PrintNote(
        fmt::format("tessera: ids that have no row in their keyed table, and were left out: {}.",
                    result.unknown_ids));
  }
  if (result.guarded_cells > 0) {
    PrintNote(
        fmt::format("tessera: cells that got a ' in front, so that no spreadsheet runs them "
                    "as formulas: {}. Parquet keeps them as they are.",
                    result.guarded_cells));
  }
  if (request.json) {
    PrintJson(fmt::format(R"({{"rows": {}, "bad_rows": {}, "dropped_ids": {}, "wrapped_ids": {}, )"
                          R"("unknown_ids": {}}})",
                          result.rows, result.bad_rows, result.dropped_ids, result.wrapped_ids,
                          result.unknown_ids));
  } else {
    PrintResult(fmt::format("wrote {} rows to {}", result.rows, request.options.output.string()));
  }
  CheckResultsWritten();
}

int Fail(const std::exception& error, int code) {
  PrintNote(std::string("tessera: ") + error.what());
  return code;
}

}  // namespace

int PredictMain(int argc, char** argv) {
  try {
    const PredictRequest request = ParseFlags(argc, argv);
    CheckUsage(request);
    Report(request, Run(request));
    return 0;
  } catch (const std::invalid_argument& error) {
    return Fail(error, kBadUsage);
  } catch (const std::exception& error) {
    return Fail(error, kFailed);
  }
}

}  // namespace tessera
