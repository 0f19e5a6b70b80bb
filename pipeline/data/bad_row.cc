#include "pipeline/data/bad_row.h"

#include <fmt/format.h>

#include <stdexcept>
#include <string_view>

#include "pipeline/data/data_file.h"

namespace tessera {
namespace {

struct Explanation {
  std::string cause;
  std::string_view remedy = "Correct it";
};

Explanation Explain(const BadRow& bad) {
  switch (bad.fault) {
    case Fault::kCellCount:
      return {
          fmt::format("the row has {} cells, but the file has {} columns", bad.found, bad.expected),
          "Quote cells that hold the delimiter, check the header or data.columns"};
    case Fault::kLabel:
      return {fmt::format("the label {} is not a number from 0 to 1", bad.found)};
    case Fault::kSampleWeight:
      return {fmt::format("the sample's weight {} is not a finite number of 0 or more", bad.found)};
    case Fault::kNotANumber:
      return {fmt::format("{} is not a finite number", bad.found),
              "Write it like -1234.5, leave it empty if it is missing, give the feature an "
              "embedding and the hash transform if it holds categories"};
    case Fault::kTooLarge:
      return {fmt::format("{} is too large for a 32-bit float", bad.found),
              "Add the log1p transform"};
    case Fault::kNotAnId:
      return {fmt::format("the id {} is not a 64-bit whole number", bad.found),
              "Add the hash transform, set the feature's separator if the cell is a list"};
    case Fault::kIdOutOfRange:
      return {fmt::format("the id {} is outside its table's {} rows (0 to {})", bad.found,
                          bad.expected, bad.expected - 1),
              "Raise embedding.rows, add the hash transform, set embedding.out_of_range to drop or "
              "wrap"};
    case Fault::kIdWeight:
      return {fmt::format("an id's weight {} is not a finite number", bad.found)};
    case Fault::kIdWeightCount:
      return {fmt::format("there are {} weights for {} ids", bad.found, bad.expected),
              "Give one weight for each id"};
    case Fault::kAge:
      return {fmt::format("an id's age {} is not a finite number of 0 or more", bad.found)};
    case Fault::kAgeCount:
      return {fmt::format("there are {} ages for {} ids", bad.found, bad.expected),
              "Give one age for each id"};
  }
  throw std::logic_error("unknown fault");
}

}  // namespace

std::string Describe(const BadRow& bad) {
  return fmt::format("{} {}, or allow such rows with data.max_bad_rows.",
                     DescribeWithoutRemedy(bad), Explain(bad).remedy);
}

std::string DescribeWithoutRemedy(const BadRow& bad) {
  const std::string column = bad.column ? fmt::format(", column \"{}\"", *bad.column) : "";
  return fmt::format("{}, {} {}{}: {}.", bad.file->path(), bad.file->place_name(), bad.place,
                     column, Explain(bad).cause);
}

}  // namespace tessera
