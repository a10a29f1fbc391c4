/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads the server's name from a TLS hello or an HTTP request, and finds its stack.
 *
 * Both readers take one byte at a time and keep their place between packets, so a segment may end
 * anywhere. The name is kept, for people to see and for later rules to match.
 */
#pragma once

#include "sample.h"
#include "stacks.h"

/* After the record's and the hello's headers, the version and the random. */
#define TLS_SESSION_OFFSET 43
#define TLS_SERVER_NAME 0
/* The extension's length, the list's length and the name's type. */
#define TLS_BEFORE_NAME_BYTES 5
#define HTTP_HEAD_BYTES 16384
/* Just under the smallest part that S3 takes. */
#define HTTP_UPLOAD_BYTES (4 << 20)
#define STEPS_PER_CALL 64

enum name_field {
	FIELD_SESSION,
	FIELD_CIPHERS,
	FIELD_COMPRESSION,
	FIELD_EXTENSIONS,
	FIELD_EXTENSION_TYPE,
	FIELD_EXTENSION_LEN,
	FIELD_NAME_LEN,
	FIELD_NAME,
	FIELD_HEADERS,
	FIELD_HOST,
	FIELD_CONTENT_LENGTH,
};

enum name_step { STEP_ON, STEP_NAME, STEP_SIGNED_FOR_S3, STEP_LARGE_BODY, STEP_END };

static const struct server_name no_name;

static __always_inline __u8 lower_case(__u8 byte)
{
	return byte >= 'A' && byte <= 'Z' ? byte + 'a' - 'A' : byte;
}

static __always_inline __u32 name_symbol(__u8 byte)
{
	if (byte >= 'a' && byte <= 'z')
		return byte - 'a';
	if (byte >= '0' && byte <= '9')
		return 26 + byte - '0';
	return byte == '-' ? 36 : byte == '.' ? 37 : byte == '_' ? 38 : 39;
}

__noinline __u32 next_name_state(__u32 bank, __u32 state, __u32 byte)
{
	const struct name_state *from = array_at(&name_states, bank * MAX_NAME_STATES + state);
	__u64 symbol = name_symbol(byte);

	barrier_var(symbol);
	return from && symbol < NAME_SYMBOLS ? from->next[symbol] : 0;
}

/* Returns whether the name is a stack's. */
__noinline int recognise_name(struct facts *facts, const struct server_name *name)
{
	const struct name_state *last;
	__u32 state = 1, len;

	if (!facts || !name)
		return false;
	len = name->len;
	if (len && name->text[(len - 1) % MAX_NAME_BYTES] == '.')
		len--;
	for (__u32 i = 1; i < MAX_NAME_BYTES && i <= len && state; i++)
		state = next_name_state(facts->generation & 1, state, name->text[(__u8)(len - i)]);

	last = array_at(&name_states, (facts->generation & 1) * MAX_NAME_STATES + state);
	if (!last || !last->stack)
		return false;
	recognise(facts, last->stack, EVIDENCE_SERVER_NAME);
	return true;
}

static __always_inline bool append(struct server_name *name, __u8 byte)
{
	name->text[name->len] = lower_case(byte);
	return ++name->len != 0;
}

static __always_inline enum name_step read_tls(struct server_name *name, __u8 byte)
{
	__u32 width = name->field == FIELD_SESSION || name->field == FIELD_COMPRESSION ? 1 : 2;
	__u32 number = name->number << 8 | byte;

	if (name->field == FIELD_NAME)
		return !append(name, byte) ? STEP_END : --name->number ? STEP_ON : STEP_NAME;
	if (++name->bytes_of_field < width) {
		name->number = number;
		return STEP_ON;
	}
	name->number = name->bytes_of_field = 0;

	switch (name->field++) {
	case FIELD_EXTENSIONS:
		name->end = name->next + number;
		break;
	case FIELD_EXTENSION_TYPE:
		if (number == TLS_SERVER_NAME) {
			name->next += TLS_BEFORE_NAME_BYTES;
			name->field = FIELD_NAME_LEN;
		}
		break;
	case FIELD_NAME_LEN:
		name->number = number;
		break;
	case FIELD_EXTENSION_LEN:
		name->field = FIELD_EXTENSION_TYPE;
		__attribute__((fallthrough));
	default:
		name->next += number;
	}
	return STEP_ON;
}

/* Whether the last bytes were `text`, which is at most eight long. */
#define JUST_READ(name, text) just_read((name)->recent, text, sizeof(text) - 1)

static __always_inline bool just_read(__u64 recent, const char *text, __u32 len)
{
	__u64 wanted = 0;

#pragma unroll
	for (__u32 i = 0; i < len; i++)
		wanted = wanted << 8 | text[i];
	return (recent & ~0ULL >> (64 - 8 * len)) == wanted;
}

static __always_inline enum name_step read_http(struct server_name *name, __u8 byte)
{
	name->recent = name->recent << 8 | lower_case(byte);

	if (name->field != FIELD_HEADERS && (byte == ' ' || byte == '\t'))
		return STEP_ON;
	if (name->field == FIELD_HOST) {
		if (byte != ':' && byte != '\r' && byte != '\n')
			return append(name, byte) ? STEP_ON : STEP_END;
		name->field = FIELD_HEADERS;
		return STEP_NAME;
	}
	if (name->field == FIELD_CONTENT_LENGTH) {
		if (byte >= '0' && byte <= '9' && name->number < HTTP_UPLOAD_BYTES) {
			name->number = name->number * 10 + byte - '0';
			return STEP_ON;
		}
		name->field = FIELD_HEADERS;
		return name->number >= HTTP_UPLOAD_BYTES ? STEP_LARGE_BODY : STEP_ON;
	}

	if (JUST_READ(name, "\nhost:") && !name->len)
		name->field = FIELD_HOST;
	else if (JUST_READ(name, "-length:"))
		name->field = FIELD_CONTENT_LENGTH;
	else if (JUST_READ(name, "\nx-amz-") || JUST_READ(name, "?x-amz-") ||
		 JUST_READ(name, "&x-amz-"))
		return STEP_SIGNED_FOR_S3;
	return JUST_READ(name, "\n\r\n") ? STEP_END : STEP_ON;
}

/* Reads the next byte that matters. Returns false if the sample does not hold it, or none does. */
__noinline int read_name_byte(struct facts *facts, struct server_name *name, __u32 offset,
			      __u32 sampled)
{
	const struct scratch *cpu = array_at(&scratch, 0);
	enum name_step step;
	__u64 at;

	if (!facts || !name || !cpu)
		return false;
	at = name->next - offset;
	barrier_var(at);
	if (at >= sampled || at >= SAMPLE_BYTES)
		return false;

	name->next++;
	step = facts->lead == LEAD_TLS ? read_tls(name, cpu->sample[at]) :
					 read_http(name, cpu->sample[at]);
	if (step == STEP_NAME) {
		facts->has_name = true;
		if (recognise_name(facts, name) || facts->lead == LEAD_TLS)
			step = STEP_END;
	} else if (step == STEP_SIGNED_FOR_S3) {
		recognise(facts, STACK_S3, EVIDENCE_HTTP_HEADER);
	} else if (step == STEP_LARGE_BODY && facts->evidence < EVIDENCE_HTTP_HEADER) {
		recognise(facts, STACK_HTTP_UPLOAD, EVIDENCE_HTTP_HEADER);
	}
	if (step != STEP_END && name->next < name->end)
		return true;
	facts->reads_name = 0;
	return false;
}

/* Two loops of global calls cost the verifier the sum of their lengths, and not the product. */
__noinline int read_name_bytes(struct facts *facts, struct server_name *name, __u32 offset,
			       __u32 sampled)
{
	for (int i = 0; i < STEPS_PER_CALL; i++) {
		if (!read_name_byte(facts, name, offset, sampled))
			return false;
	}
	return true;
}

static __always_inline struct server_name *name_of(const struct flow_key *key,
						   const struct facts *facts)
{
	const struct flow_key *copy = key_in_map(key);
	struct server_name *name = copy ? bpf_map_lookup_elem(&server_names, copy) : NULL;

	return name && name->born_ns == facts->born_ns ? name : NULL;
}

static __always_inline void start_name(const struct packet *pkt, struct facts *facts, __u32 offset)
{
	bool is_tls = facts->lead == LEAD_TLS;
	const struct flow_key *key = key_in_map(&pkt->key);
	struct server_name *name = NULL;

	if (key && !bpf_map_update_elem(&server_names, key, &no_name, BPF_ANY))
		name = bpf_map_lookup_elem(&server_names, key);
	if (!name) {
		count(COUNTER_MAP_ERROR);
		return;
	}
	name->born_ns = facts->born_ns;
	name->field = is_tls ? FIELD_SESSION : FIELD_HEADERS;
	name->next = is_tls ? TLS_SESSION_OFFSET : offset;
	name->end = HTTP_HEAD_BYTES;
	facts->reads_name = pkt->dir + 1;
}

/* The sample's bytes lie at `offset` in the stream. */
static __always_inline void read_name(const struct packet *pkt, struct facts *facts, __u32 offset,
				      __u32 sampled)
{
	struct server_name *name = name_of(&pkt->key, facts);

	if (!name || offset > HTTP_HEAD_BYTES) {
		facts->reads_name = 0;
		return;
	}
	for (int i = 0; i < SAMPLE_BYTES / STEPS_PER_CALL; i++) {
		if (!read_name_bytes(facts, name, offset, sampled))
			break;
	}
}
