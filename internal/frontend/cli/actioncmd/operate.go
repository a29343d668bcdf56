package actioncmd

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/server"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// operating is what serve is told about running as a service.
type operating struct {
	logFormat, logLevel    string
	webhook, webhookSecret string
	slackWebhook           string
	retain                 Retention
	drain                  time.Duration
}

func (o *operating) flags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&o.logFormat, "log-format", "plain", "the `FORMAT` of standard error: plain, or json or logfmt, which add each request and action")
	flags.StringVar(&o.logLevel, "log-level", "info", "for json and logfmt, the least `LEVEL`: debug, info, warn or error")
	flags.StringVar(&o.webhook, "webhook", "", "post to `URL` when an approval waits or a write's outcome is unknown, and when that action ends")
	flags.StringVar(&o.webhookSecret, "webhook-secret", "", "the `FILE` with the secret that signs those posts (default: $CORDON_WEBHOOK_SECRET)")
	flags.StringVar(&o.slackWebhook, "slack-webhook", "", "the `FILE` with the URL of a Slack-style webhook, which is told of each approval that waits (default: $"+slackVariable+")")
	flags.Var(&o.retain, "retain", RetainUsage)
	flags.DurationVar(&o.drain, "drain", 0, "when told to stop, first go on serving for this long while /healthz fails")
}

// prepare checks the flags before anything is started, and returns the webhook, if there is one.
func (o *operating) prepare(options *server.Options) (hook *notify.Webhook, err error) {
	var level slog.Level
	if level.UnmarshalText([]byte(o.logLevel)) != nil {
		return nil, &statedir.InputError{Msg: "--log-level must be debug, info, warn or error"}
	}
	switch least := (&slog.HandlerOptions{Level: level}); o.logFormat {
	case "plain":
	case "json":
		options.Log = slog.New(slog.NewJSONHandler(safeJSON{}, least))
	case "logfmt":
		options.Log = slog.New(slog.NewTextHandler(os.Stderr, least))
	default:
		return nil, &statedir.InputError{Msg: "--log-format must be plain, json or logfmt"}
	}
	invoke.Structured.Store(options.Log)
	options.Drain = o.drain
	if o.drain < 0 || o.drain > 10*time.Minute {
		return nil, &statedir.InputError{Msg: "--drain must be from 0s to 10m"}
	} else if o.webhook == "" && o.webhookSecret != "" {
		return nil, &statedir.InputError{Msg: "--webhook-secret needs --webhook"}
	} else if o.webhook == "" {
		return nil, nil
	}
	hook = &notify.Webhook{Client: notify.OutboundClient(nil, notify.WebhookTimeout)}
	if hook.URL, err = notify.ParseOutbound(o.webhook, false); err != nil {
		return nil, &statedir.InputError{Msg: "--webhook: " + err.Error()}
	}
	secret, err := invoke.ReadCredential("webhook-secret", o.webhookSecret, "CORDON_WEBHOOK_SECRET")
	if err == nil {
		hook.Key, err = notify.ParseWebhookSecret(secret)
	}
	return hook, errors.Join(err, os.Unsetenv("CORDON_WEBHOOK_SECRET")) // no command that Cordon starts needs it
}

const slackVariable = "CORDON_SLACK_WEBHOOK"

// slack returns the chat's webhook, if there is one. Its URL is its secret, so no flag takes that.
func (o *operating) slack() (*notify.Webhook, error) {
	if o.slackWebhook == "" && os.Getenv(slackVariable) == "" {
		return nil, nil
	} else if strings.Contains(o.slackWebhook, "://") {
		return nil, &statedir.InputError{Msg: "--slack-webhook takes a file, as others can read a command line", Hint: "put the URL in a file, or in $" + slackVariable}
	}
	text, err := invoke.ReadCredential("slack-webhook", o.slackWebhook, slackVariable)
	if err != nil {
		return nil, err
	}
	hook := &notify.Webhook{Slack: true, Client: notify.OutboundClient(nil, notify.WebhookTimeout)}
	if hook.URL, err = notify.ParseOutbound(text, false); err != nil {
		return nil, &statedir.InputError{Msg: "the Slack webhook: " + err.Error()}
	}
	return hook, os.Unsetenv(slackVariable) // no command that Cordon starts needs it
}

// safeJSON writes lines of JSON to standard error, which may be a terminal.
type safeJSON struct{}

func (safeJSON) Write(line []byte) (int, error) {
	_, err := os.Stderr.Write(invoke.EscapeJSON(line))
	return len(line), err
}

// tellManager follows systemd's protocol for a unit of Type=notify, and does nothing elsewhere.
func tellManager(ctx context.Context) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	tell := func(state string) {
		conn, err := net.Dial("unixgram", socket)
		if err == nil {
			defer conn.Close()
			_, err = conn.Write([]byte(state))
		}
		if err != nil {
			invoke.Say("the service manager was not told %s: %v", state, err)
		}
	}
	tell("READY=1")
	context.AfterFunc(ctx, func() { tell("STOPPING=1") })
}

// A Retention is the value of --retain. Zero keeps everything.
type Retention time.Duration

const RetainUsage = "remove ended runs and pushed proofs, with their logs, once they are older than `AGE`, such as 90d (default: keep all)"

func (r *Retention) Set(text string) error {
	age, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		age = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || age < store.MinRetention {
		return errors.New("give an age from 1d to 65535d, such as 90d or 36h")
	}
	*r = Retention(age)
	return nil
}

func (r *Retention) String() string {
	if *r == 0 {
		return ""
	}
	return time.Duration(*r).String()
}

func (*Retention) Type() string { return "age" }
