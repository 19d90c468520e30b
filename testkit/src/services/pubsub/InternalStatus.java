package io.grpc;

/**
 * Shadows the class of this name in the Pub/Sub emulator's jar.
 *
 * <p>The jar mixes gRPC releases: its server calls a method that its own InternalStatus lacks. That call is on the
 * path that reports a dead stream, so the stream keeps its ordering keys and the next subscriber gets nothing. This
 * class has the members that either release expects.
 */
public final class InternalStatus {
    public static final Metadata.Key<Status> CODE_KEY = Status.CODE_KEY;
    public static final Metadata.Key<String> MESSAGE_KEY = Status.MESSAGE_KEY;

    private InternalStatus() {}

    public static StatusRuntimeException asRuntimeExceptionWithoutStacktrace(Status cause, Metadata metadata) {
        return new StatusRuntimeException(cause, metadata);
    }

    public static StatusRuntimeException asRuntimeException(Status cause, Metadata metadata, boolean unused) {
        return asRuntimeExceptionWithoutStacktrace(cause, metadata);
    }
}
