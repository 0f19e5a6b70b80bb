#include "daemon/init/looks.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

namespace tessera {
namespace {

constexpr std::string_view kDigits = "0123456789";

constexpr auto kIdWords = std::to_array<std::string_view>(
    {"id", "ids", "uid", "uuid", "guid", "key", "hash", "code", "zip", "zipcode", "postcode", "sku",
     "isbn", "category", "type"});
// These are ids by themselves, and with `id` joined on.
constexpr auto kThings = std::to_array<std::string_view>(
    {"user", "customer", "account", "session", "item", "product", "movie", "ad", "campaign", "shop",
     "store", "site", "app", "device", "order", "row"});
constexpr auto kTimeWords =
    std::to_array<std::string_view>({"timestamp", "ts", "date", "datetime", "dt", "day", "at"});
constexpr auto kMonths =
    std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july",
                                     "august", "september", "october", "november", "december"});

// In lower case. A word ends at any other character than a letter, and before a new capital.
std::vector<std::string> WordsOf(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = ' ';
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      const bool is_new_capital = std::isupper(letter) != 0 && std::islower(before) != 0;
      if (std::isalpha(before) == 0 || is_new_capital) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    before = letter;
  }
  return words;
}

bool IsAmong(std::string_view word, const auto& words) {
  return std::ranges::find(words, word) != words.end();
}

// Removes the digits at the start, and returns their number.
size_t TakeDigits(std::string_view& text) {
  const size_t count = std::min(text.size(), text.find_first_not_of(kDigits));
  text.remove_prefix(count);
  return count;
}

bool TakeOneOf(std::string_view& text, std::string_view marks) {
  if (text.empty() || marks.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

// As `Mar 10, 2024` or `10-March-24`.
bool IsDateWithMonthName(std::string_view text) {
  constexpr size_t kShortestMonth = 3;
  constexpr int kFewestDigits = 3;
  const std::vector<std::string> words = WordsOf(text);
  if (words.size() != 1 || words[0].size() < kShortestMonth) return false;
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  const auto is_meant = [&words](std::string_view month) { return month.starts_with(words[0]); };
  return std::ranges::count_if(text, is_digit) >= kFewestDigits &&
         text.find_first_of(" -") != text.find_last_of(" -") &&
         std::ranges::any_of(kMonths, is_meant);
}

}  // namespace

bool IsNamedLikeId(std::string_view name) {
  const std::vector<std::string> words = WordsOf(name);
  if (words.empty()) return false;
  std::string_view last = words.back();
  if (words.front() == "id" || IsAmong(last, kIdWords)) return true;
  if (words.size() == 1 && IsAmong(last, kThings)) return true;
  if (!last.ends_with("id")) return false;
  last.remove_suffix(2);
  return IsAmong(last, kThings);
}

bool IsNamedLikeTime(std::string_view name) {
  const std::vector<std::string> words = WordsOf(name);
  return !words.empty() && IsAmong(words.back(), kTimeWords);
}

bool AreTimesSince1970(double least, double most) {
  constexpr double kEarliest = 8e8;
  constexpr double kLatest = 3e9;
  return std::ranges::any_of(std::array{1.0, 1e3, 1e6, 1e9}, [&](double unit) {
    return least >= kEarliest * unit && most <= kLatest * unit;
  });
}

bool LooksLikeDate(std::string_view text) {
  if (IsDateWithMonthName(text)) return true;
  std::array<size_t, 3> digits = {TakeDigits(text)};
  for (size_t part = 1; part < digits.size(); ++part) {
    if (!TakeOneOf(text, "-/.")) return false;
    digits[part] = TakeDigits(text);
  }
  std::ranges::sort(digits);
  return digits[0] >= 1 && digits[1] <= 2 && digits[2] == 4 &&
         (text.empty() || TakeOneOf(text, " T"));
}

bool LooksLikeWrittenNumber(std::string_view text) {
  TakeOneOf(text, "+-");
  for (const std::string_view unit : {"$", "€", "£", "%", " "}) {
    if (text.starts_with(unit)) text.remove_prefix(unit.size());
    if (text.ends_with(unit)) text.remove_suffix(unit.size());
  }
  if (TakeDigits(text) == 0) return false;
  while (TakeOneOf(text, ",.'")) {
    const size_t digits = TakeDigits(text);
    // Only the last group, the fraction, may have another length.
    if (digits != 3) return digits > 0 && text.empty();
  }
  return text.empty();
}

bool HasLeadingZero(std::string_view text) {
  return text.size() > 1 && text[0] == '0' && kDigits.find(text[1]) != std::string_view::npos;
}

}  // namespace tessera
