// The probe's sampling on llama.cpp, as fast as its API allows: the prefix and each question are run once, and their
// cache is shared by the greedy answer and the samples, which run in parallel and stop at the end of the answer.
//
// Arguments: MODEL.gguf THREADS QUESTIONS_AT_ONCE FLASH_ATTENTION SAMPLES TEMPERATURE TOP_K MOST_TOKENS.
// Input: lists of numbers, each after its length. First the tokens that end an answer. Then for each group its
// prefix, the number of its questions, and those.
// Output: a line of tokens for each reply, the greedy one first, then the seconds taken and the tokens run.

#include <llama.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <string>
#include <vector>

using Ids = std::vector<llama_token>;

static Ids read_ids() {
    size_t length = 0;
    std::cin >> length;
    Ids ids(length);
    for (auto &id : ids) std::cin >> id;
    return ids;
}

int main(int, char **argv) {
    const int threads = std::stoi(argv[2]), at_once = std::stoi(argv[3]), replies = std::stoi(argv[5]) + 1;
    const size_t most_tokens = std::stoi(argv[8]);
    llama_log_set([](ggml_log_level level, const char *text, void *) { if (level == GGML_LOG_LEVEL_ERROR) std::cerr << text; }, nullptr);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    llama_context_params settings = llama_context_default_params();
    settings.n_seq_max = at_once * replies + 1;
    settings.n_ctx = 512 + at_once * (128 + replies * most_tokens);
    settings.n_batch = 2048, settings.n_ubatch = 512;
    settings.n_threads = settings.n_threads_batch = threads;
    settings.flash_attn_type = std::stoi(argv[4]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    settings.kv_unified = true;
    llama_context *context = model ? llama_init_from_model(model, settings) : nullptr;
    if (!context) return 1;
    llama_memory_t memory = llama_get_memory(context);
    const llama_seq_id shared = at_once * replies;

    llama_sampler *greedy = llama_sampler_init_greedy();
    llama_sampler *sampler = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(sampler, llama_sampler_init_top_k(std::stoi(argv[7])));
    llama_sampler_chain_add(sampler, llama_sampler_init_temp(std::stof(argv[6])));
    llama_sampler_chain_add(sampler, llama_sampler_init_dist(0));

    llama_batch batch = llama_batch_init(settings.n_batch, 0, 1);
    long tokens_run = 0;
    auto add = [&](llama_token token, size_t position, llama_seq_id sequence, bool logits) {
        const int i = batch.n_tokens++;
        if (i == int(settings.n_batch)) std::cerr << "The questions do not fit in a batch.\n", std::exit(1);
        batch.token[i] = token, batch.pos[i] = position, batch.logits[i] = logits;
        batch.n_seq_id[i] = 1, batch.seq_id[i][0] = sequence;
        return i;
    };
    auto run = [&] {
        if (batch.n_tokens && llama_decode(context, batch)) std::exit(1);
        tokens_run += batch.n_tokens;
        batch.n_tokens = 0;
    };

    const Ids end_list = read_ids();
    const std::set<llama_token> ends(end_list.begin(), end_list.end());
    for (size_t i = 0; i < 64; i++) add(i, i, shared, true);  // warm-up
    run();
    tokens_run = 0;

    const auto start = std::chrono::steady_clock::now();
    for (Ids prefix = read_ids(); std::cin; prefix = read_ids()) {
        llama_memory_clear(memory, false);
        for (size_t i = 0; i < prefix.size(); i++) add(prefix[i], i, shared, false);
        run();
        int left = 0;
        for (std::cin >> left; left > 0; left -= at_once) {
            const int questions = std::min(left, at_once), count = questions * replies;
            std::vector<int> row(count), length(count);  // a sequence's row of logits, or -1 once it has ended
            for (int first = 0; first < count; first += replies) {
                llama_memory_seq_cp(memory, shared, first, -1, -1);
                const Ids own = read_ids();
                for (size_t i = 0; i < own.size(); i++) add(own[i], prefix.size() + i, first, i + 1 == own.size());
                std::fill_n(&row[first], replies, batch.n_tokens - 1);
                std::fill_n(&length[first], replies, prefix.size() + own.size());
            }
            run();
            for (int s = 0; s < count; s++) if (s % replies) llama_memory_seq_cp(memory, s - s % replies, s, -1, -1);
            std::vector<Ids> written(count);
            while (*std::max_element(row.begin(), row.end()) >= 0) {
                for (int s = 0; s < count; s++) {
                    if (row[s] < 0) continue;
                    const llama_token token = llama_sampler_sample(s % replies ? sampler : greedy, context, row[s]);
                    written[s].push_back(token);
                    const bool ended = ends.count(token) || written[s].size() == most_tokens;
                    row[s] = ended ? -1 : add(token, length[s]++, s, true);
                }
                run();
            }
            for (int s = 0; s < count; s++) {
                for (const llama_token token : written[s]) std::cout << token << ' ';
                std::cout << '\n';
                llama_memory_seq_rm(memory, s, -1, -1);
            }
        }
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << seconds.count() << ' ' << tokens_run << '\n';
}
