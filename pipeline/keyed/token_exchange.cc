#include "pipeline/keyed/token_exchange.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "pipeline/keyed/bags.h"
#include "pipeline/keyed/key_share.h"

namespace tessera {
namespace {

// While an id is under way, its bag holds a ticket: its home, and its place among the ids that were
// sent there.
constexpr int kPlaceBits = 40;

int64_t TicketFor(int home, int64_t place) {
  return int64_t{home} << kPlaceBits | place;
}

int64_t HomeIn(int64_t ticket) {
  return ticket >> kPlaceBits;
}

int64_t PlaceIn(int64_t ticket) {
  return ticket & ((int64_t{1} << kPlaceBits) - 1);
}

// A question has two lists for each table.
size_t TokensOf(size_t table) {
  return 2 * table;
}

size_t CountsOf(size_t table) {
  return 2 * table + 1;
}

}  // namespace

TokenExchange::TokenExchange(std::span<const std::vector<KeyedFeature>> features,
                             std::span<Jagged> bags, Communicator& group)
    : features_(features),
      bags_(bags),
      group_(group),
      met_(features.size()),
      places_(group.size(), Parcel(features.size())) {
  std::vector<Parcel> questions(group.size(), Parcel(TokensOf(features.size())));
  for (size_t table = 0; table < features.size(); ++table) {
    Ask(table, questions);
  }
  questions = ExchangeParcels(group, std::move(questions));
  for (size_t table = 0; table < features.size(); ++table) {
    Merge(table, questions);
  }
}

void TokenExchange::Ask(size_t table, std::vector<Parcel>& questions) {
  absl::flat_hash_map<int64_t, int64_t> tickets;
  tickets.reserve(bags_[features_[table].front().index].bags());
  for (const KeyedFeature& feature : features_[table]) {
    for (int64_t& id : bags_[feature.index].values) {
      const int home = HomeOf(id, group_.size());
      std::vector<int64_t>& counts = questions[home][CountsOf(table)];
      const auto [entry, is_new] = tickets.try_emplace(id, TicketFor(home, std::ssize(counts)));
      if (is_new) {
        questions[home][TokensOf(table)].push_back(id);
        counts.push_back(0);
      }
      id = entry->second;
      ++counts[PlaceIn(id)];
    }
  }
}

void TokenExchange::Merge(size_t table, const std::vector<Parcel>& questions) {
  struct Asked {
    uint64_t token = 0;
    int64_t ticket = 0;  // With the rank that asks in the place of the home.
  };
  std::vector<Asked> asked;
  for (int rank = 0; rank < group_.size(); ++rank) {
    const std::vector<int64_t>& tokens = questions[rank][TokensOf(table)];
    places_[rank][table].resize(tokens.size());
    for (int64_t place = 0; place < std::ssize(tokens); ++place) {
      asked.push_back({static_cast<uint64_t>(tokens[place]), TicketFor(rank, place)});
    }
  }
  std::ranges::sort(asked, {}, &Asked::token);

  MetIds& met = met_[table];
  for (const auto& [token, ticket] : asked) {
    if (met.tokens.empty() || met.tokens.back() != token) {
      met.tokens.push_back(token);
      met.counts.push_back(0);
    }
    met.counts.back() += questions[HomeIn(ticket)][CountsOf(table)][PlaceIn(ticket)];
    places_[HomeIn(ticket)][table][PlaceIn(ticket)] = std::ssize(met.tokens) - 1;
  }
}

int64_t TokenExchange::Answer(const std::vector<std::vector<int64_t>>& rows) {
  std::vector<Parcel> answers = std::move(places_);
  for (Parcel& answer : answers) {
    for (size_t table = 0; table < answer.size(); ++table) {
      for (int64_t& place : answer[table]) {
        place = rows[table][place];
      }
    }
  }
  answers = ExchangeParcels(group_, std::move(answers));

  int64_t unknown = 0;
  for (size_t table = 0; table < features_.size(); ++table) {
    for (const KeyedFeature& feature : features_[table]) {
      for (int64_t& id : bags_[feature.index].values) {
        id = answers[HomeIn(id)][table][PlaceIn(id)];
      }
      unknown += SettleUnknownIds(bags_[feature.index], feature.is_sequence);
    }
  }
  return unknown;
}

}  // namespace tessera
