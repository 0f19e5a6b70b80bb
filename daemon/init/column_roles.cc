#include "daemon/init/column_roles.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "daemon/init/label_evidence.h"
#include "daemon/init/looks.h"
#include "daemon/init/value_counts.h"
#include "daemon/spec/field_checks.h"
#include "daemon/spec/job_limits.h"

namespace tessera {
namespace {

using Kind = ColumnRole::Kind;

// A few cells of another kind are slips, which do not decide what a column is.
constexpr double kNearlyAll = 0.99;
constexpr double kMost = 0.9;
// With fewer repeats, a table would learn little but the training rows' labels.
constexpr double kLeastRepeatedShare = 0.1;
constexpr double kSuspiciousAuc = 0.99;
constexpr double kLargestDense = 1e30;
// So many whole numbers, each seen so often on average, can each learn a vector.
constexpr int64_t kMostCodes = 32;
constexpr int64_t kLeastRowsForEachCode = 50;
// Splitting has found a list if it leaves at most this share of the values, or of the unique ones.
constexpr double kShareLeftBySplit = 0.8;
constexpr size_t kLongestExample = 40;

ColumnRole LeftOut(std::string reason) {
  return {.kind = Kind::kLeftOut, .reason = std::move(reason)};
}

std::string Example(const std::string& text) {
  return fmt::format("\"{}{}\"", text.substr(0, kLongestExample),
                     text.size() > kLongestExample ? "..." : "");
}

double ShareOf(const auto& items, auto holds) {
  return static_cast<double>(std::ranges::count_if(items, holds)) /
         static_cast<double>(items.size());
}

bool IsWhole(double number) {
  return number == std::floor(number);
}

std::optional<std::string> WhyUnreadable(const SurveyedColumn& column) {
  const std::string& name = column.name;
  if (name.empty()) return "it has no name";
  if (!IsUtf8(name) || name.find('\0') != std::string::npos || name.size() > kMaxColumnNameBytes) {
    return "a job file cannot hold its name";
  }
  if (column.type == SurveyedColumn::Type::kUnusable) return "it " + column.why_unusable;
  const auto is_missing = [](double number) { return std::isnan(number); };
  if (std::ranges::all_of(column.numbers, is_missing)) return "it is empty";
  if (column.type == SurveyedColumn::Type::kText && !std::ranges::all_of(column.texts, IsUtf8)) {
    return "its text is not UTF-8; save the file in that encoding";
  }
  return std::nullopt;
}

class RoleChooser {
 public:
  RoleChooser(const SurveyedColumn& column, const RoleContext& context)
      : column_(column),
        context_(context),
        counts_(CountValues(column)),
        sorted_(SortedNumbers(column)),
        number_share_(ShareOf(column.numbers, std::not_fn(IsNoNumber))) {}

  ColumnRole Choose() const {
    if (!context_.is_wanted) {
      if (IsConstant()) return LeftOut("it is constant: " + Example(column_.texts.front()));
      if (IsTime()) {
        return {.reason = "it holds points in time, and new data will have others",
                .is_time = true};
      }
    }
    ColumnRole role = ByContent();
    const bool may_leak =
        role.kind == Kind::kDense || (role.kind == Kind::kId && !IsNamedLikeId(column_.name));
    if (context_.is_wanted || !may_leak) return role;
    const double auc = AucByItself(column_, context_.labels);
    if (auc < kSuspiciousAuc) return role;
    return LeftOut(fmt::format(
        "it gives the label away (AUC {:.3f} by itself), so it is likely not known beforehand",
        auc));
  }

 private:
  // One value that only some rows have tells those from the others.
  bool IsConstant() const {
    const auto rows = static_cast<double>(context_.labels.size());
    return counts_.distinct == 1 && static_cast<double>(counts_.items) >= kNearlyAll * rows &&
           LongestList(column_, "|") == 1;
  }

  bool IsTime() const {
    if (column_.is_list) return false;
    if (ShareOf(column_.texts, LooksLikeDate) >= kMost) return true;
    if (number_share_ < kNearlyAll || sorted_.empty() || IsNamedLikeId(column_.name)) return false;
    const double least = QuantileOf(sorted_, 1 - kNearlyAll);
    constexpr double kLeastDaysSince1970 = 10'000;
    return AreTimesSince1970(least, QuantileOf(sorted_, kNearlyAll)) ||
           (IsNamedLikeTime(column_.name) && least >= kLeastDaysSince1970);
  }

  ColumnRole ByContent() const {
    if (column_.is_list) {
      const bool has_fractions = !std::ranges::all_of(sorted_, IsWhole);
      if (column_.type == SurveyedColumn::Type::kFloat && has_fractions) {
        return LeftOut("it holds lists of fractions, which can be a list feature's `weights`");
      }
      return List("");
    }
    if (number_share_ == 1 && !sorted_.empty()) return OfNumbers();
    if (column_.type == SurveyedColumn::Type::kFloat && number_share_ < kNearlyAll) {
      return LeftOut("over 1% of its numbers are infinite");
    }
    if (number_share_ < kNearlyAll && !context_.is_wanted &&
        ShareOf(column_.texts, LooksLikeWrittenNumber) >= kNearlyAll) {
      return LeftOut(
          fmt::format("{} has a unit, grouped digits or an unclear decimal mark; "
                      "--decimal settles the last",
                      Example(FirstNonNumber(column_))));
    }
    if (const std::string separator = Separator(); !separator.empty()) return List(separator);
    if (number_share_ >= kNearlyAll && !sorted_.empty()) return OfNumbers();
    if (number_share_ < kMost) return Ids("text");
    return Ids("mostly numbers, but also " + Example(FirstNonNumber(column_)));
  }

  // The one that leaves the fewest values, if the cells are combinations of those.
  std::string Separator() const {
    std::string best;
    ValueCounts fewest;
    for (const char* separator : {"|", ";", ", ", ",", " "}) {
      const auto has_it = [separator](const std::string& text) {
        return text.find(separator) != std::string::npos;
      };
      if (ShareOf(column_.texts, has_it) < 1 - kNearlyAll) continue;
      const ValueCounts parts = CountValues(column_, separator);
      // Nobody writes a bar within a value.
      if (*separator == '|') return separator;
      if (!best.empty() && parts.distinct >= fewest.distinct) continue;
      best = separator;
      fewest = parts;
    }
    if (best.empty()) return best;
    const bool has_fewer = static_cast<double>(fewest.distinct) <
                           kShareLeftBySplit * static_cast<double>(counts_.distinct);
    const double unique_share = 1 - counts_.RepeatedShareAt(1);
    const bool repeats_more =
        unique_share > 0.5 && 1 - fewest.RepeatedShareAt(1) < kShareLeftBySplit * unique_share;
    return has_fewer || repeats_more ? best : "";
  }

  ColumnRole OfNumbers() const {
    const double size = std::max(-sorted_.front(), sorted_.back());
    if (std::ranges::all_of(sorted_, IsWhole)) {
      if (IsNamedLikeId(column_.name)) return Ids("whole numbers, named like ids");
      if (size >= 0x1p48) return Ids("whole numbers, too long for quantities");
      if (std::ranges::any_of(column_.texts, HasLeadingZero)) {
        return Ids("whole numbers with leading zeros");
      }
      if (!context_.is_wanted && NumbersRows()) return LeftOut("it numbers the rows");
      if (counts_.distinct > 2 && counts_.distinct <= kMostCodes &&
          counts_.items >= kLeastRowsForEachCode * counts_.distinct) {
        return Ids("a few whole numbers, which may be codes");
      }
      if (IdentityMatters(column_, context_.labels) && Repeats(counts_)) {
        return Ids("whole numbers whose identity tells more than their size");
      }
    }
    if (size > kLargestDense) return LeftOut("its numbers are too large for single precision");
    if (sorted_.front() == sorted_.back()) return Ids("one number, or none");
    return {.kind = Kind::kDense,
            .reason = fmt::format("from {:.6g} to {:.6g}", sorted_.front(), sorted_.back())};
  }

  // Unique, and either in order or about as close together as the rows.
  bool NumbersRows() const {
    if (counts_.distinct < counts_.items) return false;
    const double rows = context_.scale * static_cast<double>(context_.labels.size());
    return std::ranges::is_sorted(column_.numbers) || sorted_.back() - sorted_.front() < 2 * rows;
  }

  bool Repeats(const ValueCounts& counts) const {
    return counts.RepeatedShareAt(context_.scale) >= kLeastRepeatedShare;
  }

  ColumnRole Sparse(Kind kind, const ValueCounts& counts, std::string reason) const {
    if (!context_.is_wanted && !Repeats(counts)) {
      return LeftOut(counts.distinct == counts.items ? "it is unique to each row"
                                                     : "it is unique to nearly each row");
    }
    return {.kind = kind,
            .reason = std::move(reason),
            .distinct_ids = counts.DistinctAt(context_.scale)};
  }

  ColumnRole Ids(std::string reason) const { return Sparse(Kind::kId, counts_, std::move(reason)); }

  ColumnRole List(const std::string& separator) const {
    const int64_t longest = LongestList(column_, separator);
    std::string reason = fmt::format("lists of up to {}", longest);
    ColumnRole role = Sparse(Kind::kList, CountValues(column_, separator), std::move(reason));
    role.separator = separator;
    role.longest_list = longest;
    return role;
  }

  const SurveyedColumn& column_;
  const RoleContext& context_;
  ValueCounts counts_;
  std::vector<double> sorted_;
  double number_share_;
};

}  // namespace

ColumnRole RoleOf(const SurveyedColumn& column, const RoleContext& context) {
  if (const std::optional<std::string> reason = WhyUnreadable(column)) return LeftOut(*reason);
  return RoleChooser(column, context).Choose();
}

}  // namespace tessera
