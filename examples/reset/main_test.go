package main

func Example() {
	main()
	// Output:
	// b joined as a learner and became a voter
	// b is gone, and a has no quorum
	// reset a at revision 2 without b; the original is kept as member.before-1
	// a serves greeting=hello with 1 member
}
