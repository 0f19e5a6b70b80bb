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
          "Quote cells that hold the delimiter, check the header, data.columns and data.text"};
    case Fault::kTotals:
      return {fmt::format("the last row starts with {}, and seems to sum up the others", bad.found),
              "Remove it"};
    case Fault::kLabel:
      return {fmt::format("the label {} is not a number from 0 to 1, true, false, yes or no",
                          bad.found),
              "Correct it, set data.label_threshold if it is a rating"};
    case Fault::kMinusOneLabel:
      return {
          fmt::format("the label {} could mean no or unknown, since other labels are from 0 to 1",
                      bad.found),
          "Write all labels as 0 and 1 or as -1 and 1, set data.label_threshold"};
    case Fault::kUnsignedLabel:
      return {fmt::format("the label {} could mean no or unknown, since other labels are -1 and 1",
                          bad.found),
              "Write all labels as 0 and 1 or as -1 and 1, set data.label_threshold"};
    case Fault::kNumericLabel:
      return {fmt::format("the label {} is not a finite number", bad.found)};
    case Fault::kSplitNumber:
      return {fmt::format("{} is not a number to compare with data.split.at_least", bad.found),
              "Correct it, split by data.split.values"};
    case Fault::kSampleWeight:
      return {fmt::format("the sample's weight {} is not a finite number of 0 or more", bad.found)};
    case Fault::kNotANumber:
      return {fmt::format("{} is not a finite number", bad.found),
              "Write it like -1234.5, leave it empty if it is missing, give the feature an "
              "embedding and the hash transform if it holds categories"};
    case Fault::kDecimalMark:
      return {fmt::format("the file does not show whether {} has a decimal mark or a separator of "
                          "thousands, or its other numbers contradict it",
                          bad.found),
              R"(Set data.text.decimal to "." or ",", write all numbers like -1234.5)"};
    case Fault::kNotUtf8:
      return {fmt::format(
                  "the id {} is not UTF-8 text, and would differ from the same id in other files",
                  bad.found),
              "Save the file as UTF-8"};
    case Fault::kIdOrMissing:
      return {fmt::format("{} could be an id or a missing value (an id is safe in quotes, and a "
                          "missing value as an empty cell)",
                          bad.found),
              "Set data.text.na_ids to missing or text"};
    case Fault::kRoundedId:
      return {fmt::format("the id {} seems to have lost its last digits in a float", bad.found),
              "Export the column as text, put the id in quotes if it is right"};
    case Fault::kTooLarge:
      return {fmt::format("{} is too large for a 32-bit float", bad.found),
              "Add the log1p transform"};
    case Fault::kInexactId:
      return {
          fmt::format("the id {} is too large for its column of floats to hold exactly", bad.found),
          "Store the ids as integers or text"};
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
