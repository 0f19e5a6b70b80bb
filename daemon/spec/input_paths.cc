#include "daemon/spec/input_paths.h"

#include <fmt/format.h>
#include <glob.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/modules.h"
#include "daemon/spec/normalize.h"
#include "pipeline/model/model_tree.h"
#include "serializer/module_config.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Kind = InputPath::Kind;

constexpr std::string_view kGlobCharacters = "*?[";

// A glob that matches exactly `text`.
std::string EscapeGlob(const std::string& text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '\\' || kGlobCharacters.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

// `folder` has no symbolic links, so a leading `..` can be resolved by name. A later one cannot.
std::string AbsolutePath(const std::string& written, fs::path folder, const std::string& field) {
  if (written.empty() || written.starts_with('/')) return written;
  if (written.find("://") != std::string::npos) {
    throw SpecError(field, "it is a URL. Copy or mount the files, and give their path.");
  }
  const char* const home = std::getenv("HOME");
  fs::path rest;
  for (const fs::path& part : fs::path(written)) {
    if (rest.empty() && part == "~" && written.starts_with('~') && home != nullptr) {
      folder = home;
    } else if (rest.empty() && part == "..") {
      folder = folder.parent_path();
    } else if (part != ".") {
      rest /= part;
    }
  }
  if (!IsUtf8(folder.string())) {
    throw SpecError(field, "the name of the job file's folder is not valid UTF-8. Rename it.");
  }
  // A path that exists is taken literally by every reader. Any other may be a glob, in which the
  // folder's name must match only itself.
  std::error_code ignored;
  const bool is_glob = written.find_first_of(kGlobCharacters) != std::string::npos &&
                       !fs::exists(folder / rest, ignored);
  if (is_glob) folder = EscapeGlob(folder.string());
  return (folder / rest).string();
}

bool GlobMatches(const std::string& pattern) {
  glob_t matches{};
  const int result = glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches);
  globfree(&matches);
  return result == 0;
}

void CheckReadable(const InputPath& input) {
  if (access(input.path.c_str(), R_OK) == 0) return;
  const int error = errno;
  if (error == ENOENT) {
    throw SpecError(input.field, fmt::format("nothing matches \"{}\". Correct the path; a relative "
                                             "one starts at the job file's folder.",
                                             input.path));
  }
  throw SpecError(input.field,
                  fmt::format("cannot read \"{}\": {}. Correct the path or its permissions.",
                              input.path, std::generic_category().message(error)));
}

// `example` is something that would do.
void CheckType(const InputPath& input, fs::file_type type, const char* example) {
  CheckReadable(input);
  std::error_code ignored;
  if (fs::status(input.path, ignored).type() == type) return;
  throw SpecError(input.field,
                  fmt::format("\"{}\" is not a {}. Name {}.", input.path,
                              type == fs::file_type::directory ? "folder" : "file", example));
}

// Reads the exported module's program, and checks it against the job's features and heads.
void CheckModuleFits(const v1::JobSpec& job, const std::string& field) {
  try {
    ModelTreeOf(NormalizeJob(job));
  } catch (const ModuleError& error) {
    throw SpecError(field, error.what());
  }
}

}  // namespace

void ForEachInputPath(v1::JobSpec& job,
                      const std::function<void(Kind, std::string&, const std::string&)>& visit) {
  const auto visit_data = [&](auto& paths, const char* field) {
    for (int index = 0; index < paths.size(); ++index) {
      visit(Kind::kData, paths[index], ElementPath(field, index));
    }
  };
  visit_data(*job.mutable_data()->mutable_train(), "data.train");
  visit_data(*job.mutable_data()->mutable_eval(), "data.eval");
  ForEachVocabulary(job, [&](std::string& path, const std::string& field) {
    visit(Kind::kVocabulary, path, field);
  });
  if (!job.model().exported().file().empty()) {
    visit(Kind::kModule, *job.mutable_model()->mutable_exported()->mutable_file(),
          "model.exported.file");
  }
  if (!job.init().weights().empty()) {
    visit(Kind::kWeights, *job.mutable_init()->mutable_weights(), "init.weights");
  }
  if (!job.init().checkpoint().empty()) {
    visit(Kind::kCheckpoint, *job.mutable_init()->mutable_checkpoint(), "init.checkpoint");
  }
}

void MakePathsAbsolute(v1::JobSpec& job, const fs::path& folder) {
  ForEachInputPath(job, [&](InputPath::Kind /*kind*/, std::string& path, const std::string& field) {
    path = AbsolutePath(path, folder, field);
  });
}

std::vector<InputPath> InputPathsOf(v1::JobSpec job) {
  std::vector<InputPath> inputs;
  std::set<std::pair<Kind, std::string>> seen;
  ForEachInputPath(job, [&](Kind kind, const std::string& path, const std::string& field) {
    if (seen.emplace(kind, path).second) inputs.push_back({kind, path, field});
  });
  return inputs;
}

void CheckInputsExist(const v1::JobSpec& job) {
  for (const InputPath& input : InputPathsOf(job)) {
    std::error_code ignored;
    switch (input.kind) {
      case Kind::kData:
        if (fs::exists(input.path, ignored) || !GlobMatches(input.path)) CheckReadable(input);
        break;
      case Kind::kVocabulary:
        CheckType(input, fs::file_type::regular, "a text file with one entry on each line");
        break;
      case Kind::kModule:
        CheckType(input, fs::file_type::regular, "a file that tessera.exported.save wrote");
        CheckModuleFits(job, input.field);
        break;
      case Kind::kWeights:
        CheckType(input, fs::file_type::regular,
                  "a safetensors file, such as a job's export/model.safetensors");
        break;
      case Kind::kCheckpoint:
        CheckType(input, fs::file_type::directory,
                  "a job's folder or its checkpoints/step-N; a safetensors file goes in "
                  "init.weights");
        break;
    }
  }
}

}  // namespace tessera
