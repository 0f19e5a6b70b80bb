#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tessera {

// What the user of `tessera init` says about the data.
struct InitOptions {
  // Files, folders or globs.
  std::vector<std::string> data;
  std::vector<std::string> eval;

  std::string label;
  std::optional<double> threshold;
  std::string weight;
  // Columns to leave out, and columns to use, whatever they look like.
  std::vector<std::string> drop;
  std::vector<std::string> keep;

  // As `data.columns` and `data.text`.
  std::vector<std::string> columns;
  std::string delimiter;
  std::string decimal;
  std::optional<int> skip_lines;
};

}  // namespace tessera
