// Separates a sound through "mmsep osc". Evaluate the block, or run:
//     sclang separate.scd AUDIO QUERY [PORT]
(
var argv = thisProcess.argv;
var audio = argv[0] ? "scene.wav", query = argv[1] ? "dog barking";
var bridge = NetAddr("127.0.0.1", (argv[2] ? 9400).asInteger);
var id = ("sc-" ++ Date.getDate.stamp ++ "-" ++ 1000000.rand).asSymbol;
var listeners, resend;
var on = { |verb, action| OSCFunc(action, "/mmsep/" ++ verb, bridge, argTemplate: [id]) };
var finish = { |status|
	resend.stop;
	listeners.do(_.free);
	if(argv.notEmpty) { status.exit };
};

listeners = [
	on.("progress", { |msg| "% percent".format((msg[2] * 100).asInteger).postln }),
	on.("warning", { |msg| msg[2].asString.warn }),
	on.("stem", { |msg| "% %".format(msg[2], msg[3]).postln }),
	on.("done", { finish.(0) }),
	on.("error", { |msg| "%: %".format(msg[2], msg[3]).error; finish.(1) }),
];

// A bundle keeps the option with its request. UDP may lose it, so it goes again. It runs once.
resend = fork {
	loop {
		bridge.sendBundle(nil,
			["/mmsep/option", id, "remove", 12],
			["/mmsep/separate", id, audio, query]
		);
		2.wait;
	}
};
)
